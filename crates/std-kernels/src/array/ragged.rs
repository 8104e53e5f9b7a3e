//! `RaggedTensorToTensor`, which pads rows of different lengths to one.

use std::ops::Range;

use opdock_plugin_api::Layout;
use opdock_plugin_api::prelude::*;

use super::fill::check_broadcast;
use super::runs::{Run, copy_runs};
use crate::declare::{ANY, moving, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let signature = "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T, \
                     row_partition_tensors: num_row_partition_tensors * Tindex) -> result: T";
    let attrs = [
        ANY,
        "Tindex: {int32, int64}",
        "Tshape: {int32, int64}",
        "num_row_partition_tensors: int >= 1",
        "row_partition_types: list(string)",
    ];
    let doc = "Cuts or pads a ragged tensor to a shape, in which -1 stands for the longest row.";
    op(plugin, signature, &attrs, doc).data_dependent_shape().shape(one(|context| {
        let Some(shape) = context.value("shape").filter(|shape| shape.rank() == 1) else { return Ok(Shape::unknown()) };
        Ok(Shape::new(index::ints(shape)?.into_iter().map(|size| usize::try_from(size).ok())))
    }));
    plugin.kernel(moving("RaggedTensorToTensor").create(|attrs| attrs.get("row_partition_types")).compute(
        |kinds: &Vec<String>,
         shape: AnyInput,
         values: AnyInput,
         default: AnyInput,
         partitions: Vec<AnyInput>,
         result: AnyOutput| {
            ensure!(values.rank() > 0, "values must have at least one dimension");
            Ragged::read(kinds, &partitions, values.dims()[0])?.pad(&shape, &values, &default, result)
        },
    ))
}

/// Which items of the next level belong to each row.
pub(crate) enum Partition {
    /// Where each row starts, and where the last ends.
    Splits(Vec<i64>),
    /// The row of each item.
    RowIds(Vec<i64>),
}

impl Partition {
    pub(crate) fn splits(tensor: &TensorView) -> Result<Partition> {
        let splits = index::vector("the row splits", tensor)?;
        ensure!(splits.first() == Some(&0) && splits.is_sorted(), "the row splits must start with 0 and never fall");
        Ok(Partition::Splits(splits))
    }

    pub(crate) fn row(&self, row: usize) -> Range<usize> {
        match self {
            Partition::Splits(splits) => splits[row] as usize..splits[row + 1] as usize,
            Partition::RowIds(ids) => {
                ids.partition_point(|id| *id < row as i64)..ids.partition_point(|id| *id <= row as i64)
            }
        }
    }

    pub(crate) fn items(&self) -> usize {
        match self {
            Partition::Splits(splits) => splits[splits.len() - 1] as usize,
            Partition::RowIds(ids) => ids.len(),
        }
    }

    fn longest_row(&self) -> usize {
        match self {
            Partition::Splits(splits) => splits.windows(2).map(|pair| (pair[1] - pair[0]) as usize).max(),
            Partition::RowIds(ids) => ids.chunk_by(i64::eq).map(<[_]>::len).max(),
        }
        .unwrap_or(0)
    }
}

struct Ragged {
    rows: usize,
    levels: Vec<Partition>,
}

impl Ragged {
    fn read(kinds: &[String], tensors: &[AnyInput], values: usize) -> Result<Ragged> {
        ensure!(
            kinds.len() == tensors.len(),
            "there are {} row_partition_types for {} tensors",
            kinds.len(),
            tensors.len()
        );
        let is_counted = kinds[0] == "FIRST_DIM_SIZE" && kinds.len() > 1;
        let rows = if is_counted {
            index::count("the number of rows", &tensors[0])?
        } else {
            tensors[0].len().saturating_sub(1)
        };
        let (mut levels, mut count) = (Vec::new(), rows);
        for (level, (kind, tensor)) in kinds.iter().zip(tensors).enumerate().skip(is_counted.into()) {
            let partition = match kind.as_str() {
                "ROW_SPLITS" => {
                    ensure!(tensor.len() == count + 1, "there are {} row splits for {count} rows", tensor.len());
                    Partition::splits(tensor)?
                }
                "VALUE_ROWIDS" if level > 0 => {
                    let ids = index::vector("the row ids", tensor)?;
                    ensure!(
                        ids.is_sorted() && ids.iter().all(|id| (0..count as i64).contains(id)),
                        "the row ids must be in [0, {count}) and never fall"
                    );
                    Partition::RowIds(ids)
                }
                _ => return Err(Error::invalid_argument(format!("row_partition_types cannot be {kinds:?}"))),
            };
            count = levels.push_mut(partition).items();
        }
        ensure!(count <= values, "the rows have {count} values in all, but there are {values}");
        Ok(Ragged { rows, levels })
    }

    fn pad(&self, shape: &TensorView, values: &TensorView, default: &TensorView, result: AnyOutput) -> Result<()> {
        let (item, outer) = (&values.dims()[1..], self.levels.len() + 1);
        let mut dims: Vec<_> = [self.rows]
            .into_iter()
            .chain(self.levels.iter().map(Partition::longest_row))
            .chain(item.iter().copied())
            .collect();
        let wanted = index::ints(shape)?;
        if shape.rank() > 0 || wanted != [-1] {
            let fits = |(axis, size): (usize, &i64)| {
                *size == -1 || if axis < outer { *size >= 0 } else { *size == dims[axis] as i64 }
            };
            ensure!(
                shape.dims() == [dims.len()] && wanted.iter().enumerate().all(fits),
                "a ragged tensor of the shape {dims:?} cannot get the shape {wanted:?}"
            );
            dims.iter_mut().zip(wanted).for_each(|(dim, size)| *dim = usize::try_from(size).unwrap_or(*dim));
        }
        ensure!(
            default.rank() <= item.len(),
            "default_value has the shape {:?}, but a value has {item:?}",
            default.dims()
        );
        check_broadcast(&default.dims().into(), &item.into())?;
        opdock_plugin_api::element_count(&dims)?;
        let (padding, len, strides) =
            (Layout::broadcast(default.dims(), item), item.iter().product(), index::strides(&dims[..outer]));
        copy_runs(&[values, default], &dims, len, result, &|positions, emit| {
            for position in positions {
                let coordinate = |axis: usize| position / strides[axis] as usize % dims[axis];
                let first = Some(coordinate(0)).filter(|row| *row < self.rows);
                let descend = |row, (axis, level): (usize, &Partition)| level.row(row).nth(coordinate(axis));
                match first.and_then(|row| (1..).zip(&self.levels).try_fold(row, descend)) {
                    Some(value) => emit(Run::contiguous(0, value * len, len)),
                    None => {
                        padding.for_each_run(0..len, |start, len, stride| emit(Run { source: 1, start, len, stride }))
                    }
                }
            }
        })
    }
}
