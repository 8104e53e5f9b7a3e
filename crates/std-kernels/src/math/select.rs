//! `SelectV2`, the elementwise choice between two tensors.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, broadcast_dims};

use crate::declare::{ANY, cpu_for, one, op};

/// How many elements of each operand are gathered at a time.
const BLOCK: usize = 512;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let doc = "Takes t where condition is true and e elsewhere. All three broadcast.";
    op(plugin, "SelectV2(condition: bool, t: T, e: T) -> output: T", &[ANY], doc).shape(one(|context| {
        context.input("t")?.broadcast(&context.input("e")?)?.broadcast(&context.input("condition")?)
    }));
    let kernel = cpu_for("SelectV2", dtypes!(plain));
    plugin.kernel(kernel.compute(|condition: Input<bool>, t: AnyInput, e: AnyInput, output: AnyOutput| {
        by_type!(t.dtype(), T in plain => select::<T>(condition, t.typed()?, e.typed()?, output.typed()))
    }))
}

fn select<T: Element>(condition: Input<bool>, t: Input<T>, e: Input<T>, output: Output<T>) -> Result<()> {
    let branches = broadcast_dims(t.dims(), e.dims())?;
    let dims = broadcast_dims(condition.dims(), &branches)?;
    let [chooser, first, second] = [condition.dims(), t.dims(), e.dims()].map(|own| Layout::broadcast(own, &dims));
    let (condition, t, e) = (&condition[..], &t[..], &e[..]);
    output.write_rows(&dims, 1, |part, output| {
        let (mut flags, mut others) = ([false; BLOCK], [T::default(); BLOCK]);
        for block in part.clone().step_by(BLOCK).map(|start| start..part.end.min(start + BLOCK)) {
            chooser.copy_to(condition, block.start, &mut flags[..block.len()]);
            second.copy_to(e, block.start, &mut others[..block.len()]);
            let results = output.repeat(T::default(), block.len());
            first.copy_to(t, block.start, results);
            for ((result, flag), other) in results.iter_mut().zip(&flags).zip(&others) {
                *result = if *flag { *result } else { *other };
            }
        }
        Ok(())
    })
}
