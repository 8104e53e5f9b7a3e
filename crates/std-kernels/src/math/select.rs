//! `SelectV2`, the elementwise choice between two tensors.

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, broadcast_dims};

use crate::declare::{ANY, cpu_for, one, op};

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
    let dims = broadcast_dims(condition.dims(), &broadcast_dims(t.dims(), e.dims())?)?.into_owned();
    let (chooser, condition) = (Layout::broadcast(condition.dims(), &dims), &condition[..]);
    output.zip_blocks(&dims, vec![t, e], |block, branches, output| {
        let flags = &mut [false; Workers::BLOCK][..block.len()];
        chooser.copy_to(condition, block.start, flags);
        let pairs = branches[0].iter().zip(branches[1]);
        output.extend(flags.iter().zip(pairs).map(|(&flag, (&t, &e))| if flag { t } else { e }));
    })
}
