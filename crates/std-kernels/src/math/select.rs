//! `SelectV2` and `Select`, the elementwise choice between two tensors.

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, broadcast_dims};

use crate::array::{Run, copy_runs};
use crate::declare::{ANY, moving, one, op};

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let doc = "Takes t where condition is true and e elsewhere. All three broadcast.";
    op(plugin, "SelectV2(condition: bool, t: T, e: T) -> output: T", &[ANY], doc).shape(one(|context| {
        context.input("t")?.broadcast(&context.input("e")?)?.broadcast(&context.input("condition")?)
    }));
    plugin.kernel(moving("SelectV2").compute(
        |condition: Input<bool>, t: AnyInput, e: AnyInput, output: AnyOutput| {
            let dims = broadcast_dims(condition.dims(), &broadcast_dims(t.dims(), e.dims())?)?.into_owned();
            select(&condition, &Layout::broadcast(condition.dims(), &dims), [t, e], &dims, output)
        },
    ))?;

    let doc =
        "Takes t where condition is true and e elsewhere. condition is for all of them, each row or each element.";
    op(plugin, "Select(condition: bool, t: T, e: T) -> output: T", &[ANY], doc)
        .shape(one(|context| context.input("t")?.merge(&context.input("e")?)));
    plugin.kernel(moving("Select").compute(|condition: Input<bool>, t: AnyInput, e: AnyInput, output: AnyOutput| {
        let (own, dims) = (condition.dims(), t.dims().to_vec());
        ensure!(dims == e.dims(), "the shapes {dims:?} and {:?} differ", e.dims());
        ensure!(
            own == dims || (own.len() <= 1 && dims.starts_with(own)),
            "a condition of shape {own:?} does not fit the shape {dims:?}"
        );
        let chooser = Layout::new(0, [(condition.len(), 1), (dims[own.len()..].iter().product(), 0)]);
        select(&condition, &chooser, [t, e], &dims, output)
    }))
}

/// `chooser` is the view of `condition` that has `dims`.
fn select(
    condition: &[bool],
    chooser: &Layout,
    [t, e]: [AnyInput; 2],
    dims: &[usize],
    output: AnyOutput,
) -> Result<()> {
    fn typed<T: Element>(
        condition: &[bool],
        chooser: &Layout,
        branches: Vec<Input<T>>,
        dims: &[usize],
        output: Output<T>,
    ) -> Result<()> {
        output.zip_blocks(dims, branches, |block, branches, output| {
            let flags = &mut [false; Workers::BLOCK][..block.len()];
            chooser.copy_to(condition, block.start, flags);
            let pairs = branches[0].iter().zip(branches[1]);
            output.extend(flags.iter().zip(pairs).map(|(&flag, (&t, &e))| if flag { t } else { e }));
        })
    }
    if t.dtype() != DType::STRING {
        return by_type!(t.dtype(), T in plain => typed::<T>(condition, chooser, vec![t.typed()?, e.typed()?], dims, output.typed()));
    }
    let layouts = [&e, &t].map(|branch| Layout::broadcast(branch.dims(), dims));
    copy_runs(&[&e, &t], dims, 1, output, &|positions, emit| {
        for position in positions {
            let source = usize::from(condition[chooser.index(position)]);
            emit(Run::contiguous(source, layouts[source].index(position), 1));
        }
    })
}
