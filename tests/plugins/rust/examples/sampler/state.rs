//! Ops with state: in the kernel, in variables, in a resource of the plugin's own, and in a thread.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

use opdock_plugin_api::Services;
use opdock_plugin_api::prelude::*;

use crate::cpu;

/// Logs its own end.
struct Counter(AtomicI32, Services);

impl Drop for Counter {
    fn drop(&mut self) {
        self.1.log(LogLevel::INFO, &format!("counter dropped at {}", self.0.get_mut()));
    }
}

impl Counter {
    fn next(&self) -> i32 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }
}

thread_local! {
    static WITH_DESTRUCTOR: String = "freed when the thread ends".into();
}

pub fn register(plugin: &mut Plugin) -> Result<()> {
    let services = plugin.services().clone();
    plugin.op("Count").output("count: int32").stateful();
    let count = cpu("Count").create(move |_| Ok(Counter(AtomicI32::new(0), services.clone())));
    plugin.kernel(count.compute(|counter: &Counter, count: Output<i32>| count.scalar(counter.next())))?;

    plugin.op("Previous").input("x: float").output("y: float").stateful();
    let previous = cpu("Previous").create(|_| Ok(Mutex::new(Tensor::from_vec(&[0], Vec::<f32>::new())?)));
    plugin.kernel(previous.compute(|kept: &Mutex<Tensor>, x: AnyInput, y: AnyOutput| {
        let previous = std::mem::replace(&mut *kept.lock().unwrap(), x.retain()?);
        y.share(&previous, previous.dims())
    }))?;

    plugin.op("Open").output("handle: resource").attr("name: string = ''").stateful();
    let open = cpu("Open").create(|attrs| attrs.get::<String>("name"));
    plugin.kernel(open.compute(|name: &String, context: Context, handle: AnyOutput| {
        handle.share(&*context.open_resource(name)?, &[])
    }))?;

    plugin.op("Assign").input("handle: resource").input("value: T").attr("T: type").stateful();
    plugin.kernel(
        cpu("Assign")
            .compute(|context: Context, handle: AnyInput, value: AnyInput| context.resource(&handle).assign(&value)),
    )?;

    plugin.op("Read").input("handle: resource").output("value: int32").stateful();
    plugin.kernel(cpu("Read").compute(|context: Context, handle: AnyInput, value: AnyOutput| {
        let snapshot = context.resource(&handle).read()?;
        value.share(&snapshot, snapshot.dims())
    }))?;

    plugin.op("Pay").input("from: resource").input("to: resource").attr("peek: bool = false").stateful();
    let pay = cpu("Pay").create(|attrs| attrs.get::<bool>("peek"));
    plugin.kernel(pay.compute(|peek: &bool, context: Context, from: AnyInput, to: AnyInput| {
        context.update_variables::<i32, 2>([&from, &to], |[(_, source), (_, target)]| {
            source[0] -= 1;
            target[0] += 1;
            context.update_variables::<i32, 0>([], |[]| Ok(()))?;
            if *peek { context.resource(&from).read().map(drop) } else { Ok(()) }
        })
    }))?;

    plugin.op("Clear").input("handle: resource").stateful();
    plugin.kernel(cpu("Clear").compute(|context: Context, handle: AnyInput| context.resource(&handle).clear()))?;

    plugin.op("Tally").input("handle: resource").output("count: int32").stateful();
    plugin.kernel(cpu("Tally").compute(|context: Context, handle: AnyInput, count: Output<i32>| {
        let create = || Ok(Counter(AtomicI32::new(0), context.services().clone()));
        count.scalar(context.resource(&handle).get_or_create(create)?.next())
    }))?;

    plugin.op("MarkThread").output("len: int32");
    plugin.kernel(cpu("MarkThread").compute(|len: Output<i32>| len.scalar(WITH_DESTRUCTOR.with(String::len) as i32)))
}
