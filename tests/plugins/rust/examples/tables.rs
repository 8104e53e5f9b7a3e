//! An op that takes a resource of the plugin's own, and that panics for a key just past its end.

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Table").output("table: resource").stateful();
    plugin.kernel(KernelBuilder::new("Table", Device::CPU).compute(|context: Context, table: AnyOutput| {
        let handle = context.open_resource("")?;
        context.resource(&handle).get_or_create(|| Ok(vec![0.5_f32, 1.5, 2.5]))?;
        table.share(&handle, &[])
    }))?;

    plugin.op("Look").input("table: resource").input("keys: int64").output("values: float").shape(Shape::like("keys"));
    plugin.kernel(KernelBuilder::new("Look", Device::CPU).compute(
        |context: Context, table: AnyInput, keys: Input<i64>, values: Output<f32>| {
            let table: &Vec<f32> = context.resource(&table).get()?;
            ensure!(keys.iter().all(|key| (0..=table.len() as i64).contains(key)), "there is no such key");
            values.map(keys, |key| table[key as usize])
        },
    ))
}

export_plugin!(register);
