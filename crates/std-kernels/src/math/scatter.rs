//! Ops that combine slices into the places that indices name, one after the other.

use opdock_plugin_api::element_count;
use opdock_plugin_api::prelude::*;

use super::segment::{self, SEGMENTS};
use super::{Convert, Number};
use crate::array::{Run, copy_runs};
use crate::declare::{ANY, NUMBER, REAL, cpu_for, moving, one, op};
use crate::index::{self, BAD_INDICES};

#[derive(Clone, Copy)]
enum Combine {
    Add,
    Sub,
    Mul,
    Min,
    Max,
}

/// The slices to combine, and the number of the place of each, unless it is left out.
struct Updates<'a> {
    values: &'a TensorView,
    places: Vec<Option<usize>>,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [ANY, "Tindices: {int16, int32, int64}", BAD_INDICES];
    let doc = "Makes zeros, and adds each update to the slice whose coordinates lie along the last axis of indices.";
    op(plugin, "ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> output: T", &attrs, doc)
        .shape(one(|context| index::shape_in(context, "shape")));
    plugin.kernel(cpu_for("ScatterNd", dtypes!(ordered)).create(index::ignores_bad_indices).compute(scatter_nd))?;

    let declare = |plugin: &mut Plugin, name: &str, index_types: &str, action: &str| {
        let doc = format!("{action} the slice whose coordinates lie along the last axis of indices.");
        let signature = format!("{name}(tensor: T, indices: Tindices, updates: T) -> output: T");
        op(plugin, &signature, &[ANY, index_types, BAD_INDICES], &doc).shape(Shape::like("tensor"));
    };
    declare(
        plugin,
        "TensorScatterUpdate",
        "Tindices: {int16, int32, int64, uint16}",
        "Puts each update in the place of",
    );
    plugin.kernel(moving("TensorScatterUpdate").create(index::ignores_bad_indices).compute(replace))?;
    for (name, combine, action) in [
        ("TensorScatterAdd", Combine::Add, "Adds each update to"),
        ("TensorScatterSub", Combine::Sub, "Subtracts each update from"),
        ("TensorScatterMin", Combine::Min, "Takes the smaller of each update and"),
        ("TensorScatterMax", Combine::Max, "Takes the larger of each update and"),
    ] {
        declare(plugin, name, "Tindices: {int32, int64}", action);
        plugin.kernel(cpu_for(name, dtypes!(numbers)).create(index::ignores_bad_indices).compute(
            move |ignores: &bool, tensor: AnyInput, indices: AnyInput, values: AnyInput, output: AnyOutput| {
                Updates::at(tensor.dims(), &indices, &values, *ignores)?.combine(
                    combine,
                    Some(&tensor),
                    tensor.dims(),
                    output,
                )
            },
        ))?;
    }

    for (name, types, combine, result) in [
        ("UnsortedSegmentProd", NUMBER, Combine::Mul, "product"),
        ("UnsortedSegmentMin", REAL, Combine::Min, "smallest"),
        ("UnsortedSegmentMax", REAL, Combine::Max, "largest"),
    ] {
        let doc =
            format!("Takes the {result} of the slices of data that have the same segment id, unless that is negative.");
        let attrs = [types, "Tindices: {int32, int64}", "Tnumsegments: {int32, int64} = DT_INT32"];
        op(plugin, &format!("{name}{SEGMENTS}"), &attrs, &doc).shape(one(segment::shape));
        plugin.kernel(cpu_for(name, dtypes!(numbers)).compute(
            move |data: AnyInput, ids: AnyInput, count: AnyInput, output: AnyOutput| {
                let (dims, ids) = segment::read(&data, &ids, &count)?;
                let places = ids.into_iter().map(|id| usize::try_from(id).ok()).collect();
                Updates { values: &data, places }.combine(combine, None, &dims, output)
            },
        ))?;
    }
    Ok(())
}

fn scatter_nd(ignores: &bool, indices: AnyInput, values: AnyInput, shape: AnyInput, output: AnyOutput) -> Result<()> {
    ensure!(shape.rank() == 1, "shape must be a vector, but its shape is {:?}", shape.dims());
    let dims = index::sizes("shape", &shape)?;
    element_count(&dims)?;
    let updates = Updates::at(&dims, &indices, &values, *ignores)?;
    match values.dtype() {
        DType::BOOL => updates.apply(output.typed().fill(&dims, false)?, |a, b| a | b),
        _ => updates.combine(Combine::Add, None, &dims, output),
    }
}

/// Of several updates for one place, the last wins.
fn replace(
    ignores: &bool,
    context: Context,
    tensor: AnyInput,
    indices: AnyInput,
    values: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    let places = Updates::at(tensor.dims(), &indices, &values, *ignores)?.places;
    if values.is_empty() {
        return output.share(&tensor, tensor.dims());
    }
    let len = values.len() / places.len();
    let latest = context.scratch::<u64>(tensor.len() / len)?;
    (1..)
        .zip(places)
        .filter_map(|(number, place)| Some((number, place?)))
        .for_each(|(number, place)| latest[place] = number);
    copy_runs(&[&tensor, &values], tensor.dims(), len, output, &|rows, emit| {
        for row in rows {
            emit(match latest[row].checked_sub(1) {
                Some(update) => Run::contiguous(1, update as usize * len, len),
                None => Run::contiguous(0, row * len, len),
            });
        }
    })
}

impl<'a> Updates<'a> {
    fn at(dims: &[usize], indices: &TensorView, values: &'a TensorView, ignores_bad: bool) -> Result<Updates<'a>> {
        let slices = index::slices_at(&dims.into(), &indices.dims().into())?;
        ensure!(slices == values.dims().into(), "updates must have the shape {slices}, but it has {:?}", values.dims());
        Ok(Updates { values, places: index::slice_numbers(dims, indices, ignores_bad)?.0 })
    }

    /// Without a tensor to start from, a place that gets no update has the value that `combine` would not change.
    fn combine(&self, combine: Combine, start: Option<&TensorView>, dims: &[usize], output: AnyOutput) -> Result<()> {
        by_type!(self.values.dtype(), T in numbers => {
            let (neutral, function): (T, fn(T, T) -> T) = match combine {
                Combine::Add => (T::default(), Number::add),
                Combine::Sub => (T::default(), Number::sub),
                Combine::Mul => (true.convert(), Number::mul),
                Combine::Min => (T::MAX, Number::minimum),
                Combine::Max => (T::MIN, Number::maximum),
            };
            let target = output.typed().fill(dims, neutral)?;
            if let Some(start) = start {
                target.copy_from_slice(start.as_slice()?);
            }
            self.apply(target, function)
        })
    }

    #[inline(never)]
    fn apply<T: Element>(&self, target: &mut [T], function: fn(T, T) -> T) -> Result<()> {
        let len = (self.values.len() / self.places.len().max(1)).max(1);
        for (update, place) in self.values.as_slice::<T>()?.chunks_exact(len).zip(&self.places) {
            let Some(place) = place else { continue };
            target[place * len..].iter_mut().zip(update).for_each(|(old, new)| *old = function(*old, *new));
        }
        Ok(())
    }
}
