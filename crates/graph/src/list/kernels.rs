//! What the ops on lists do. An item that has not been set reads as zeros.

use opdock_host::{AttrValue, DType, Error, Result, Shape, Tensor};
use opdock_plugin_api::{element_count, ensure};

use super::call::{Call, natural, number, optional};
use super::rows::{cutter, join, rows_of};
use super::tensor_list::TensorList;

type Results = Result<Vec<Tensor>>;

fn give(list: TensorList) -> Results {
    Ok(vec![Tensor::variant(list)?])
}

pub(super) fn empty(call: Call) -> Results {
    let mut list = TensorList::new(call.dtype()?, call.shape(0)?);
    list.capacity = optional("max_num_elements", number("max_num_elements", &call.inputs[1])?)?;
    give(list)
}

pub(super) fn reserve(call: Call) -> Results {
    let mut list = TensorList::new(call.dtype()?, call.shape(0)?);
    list.resize(natural("num_elements", number("num_elements", &call.inputs[1])?)?)?;
    give(list)
}

pub(super) fn from_tensor(call: Call) -> Results {
    let (mut list, (count, _)) = (list_for_rows(&call, 1)?, rows_of(&call.inputs[0])?);
    list.resize(count)?;
    set_rows(&mut list, &call.inputs[0], 0..count)?;
    give(list)
}

/// An empty list that can take the rows of the first input.
fn list_for_rows(call: &Call, shape_input: usize) -> Result<TensorList> {
    let (shape, (_, dims)) = (call.shape(shape_input)?, rows_of(&call.inputs[0])?);
    shape.merge(&dims.into()).map_err(|error| error.context("element_shape and the tensor's rows"))?;
    Ok(TensorList::new(call.dtype()?, shape))
}

/// There is an index for each row.
fn set_rows(list: &mut TensorList, tensor: &Tensor, indices: impl IntoIterator<Item = usize>) -> Result<()> {
    let (_, dims) = rows_of(tensor)?;
    let mut cut = cutter(tensor);
    // A short file can stand for any number of empty rows.
    if dims.contains(&0) {
        let row = cut(dims)?;
        return indices.into_iter().try_for_each(|index| list.set(index, row.clone()));
    }
    indices.into_iter().try_for_each(|index| list.set(index, cut(dims)?))
}

pub(super) fn scatter(call: Call) -> Results {
    let mut list = list_for_rows(&call, 2)?;
    if let Some(len) = call.inputs.get(3) {
        list.capacity = optional("num_elements", number("num_elements", len)?)?;
        list.resize(list.capacity.unwrap_or(0))?;
    }
    scatter_rows(&mut list, &call.inputs)?;
    list.capacity = None;
    give(list)
}

pub(super) fn scatter_into(call: Call) -> Results {
    call.list(0)?;
    call.change(scatter_rows)
}

/// The inputs are a tensor, and an index for each of its rows.
fn scatter_rows(list: &mut TensorList, inputs: &[Tensor]) -> Result<()> {
    let (indices, (rows, _)) = (indices(&inputs[1])?, rows_of(&inputs[0])?);
    ensure!(indices.len() == rows, "there are {} indices for {rows} rows", indices.len());
    indices.iter().max().map_or(Ok(()), |last| list.reach(*last))?;
    set_rows(list, &inputs[0], indices)
}

fn indices(tensor: &Tensor) -> Result<Vec<usize>> {
    tensor.as_slice::<i32>()?.iter().map(|index| natural("an index", *index)).collect()
}

pub(super) fn split(call: Call) -> Results {
    let (tensor, lengths) = (&call.inputs[0], &call.inputs[2]);
    let (mut list, (rows, row)) = (TensorList::new(call.dtype()?, call.shape(1)?), rows_of(tensor)?);
    ensure!(lengths.rank() == 1, "lengths has to be a vector, but has the shape {:?}", lengths.dims());
    let lengths = lengths.as_slice::<i64>()?.iter().map(|len| natural("a length", *len)).collect::<Result<Vec<_>>>()?;
    let total = lengths.iter().fold(0, |sum, len| len.saturating_add(sum));
    ensure!(total == rows, "the lengths add up to {total}, but the tensor has {rows} rows");
    // As in TensorFlow, element_shape need not allow for the lengths.
    list.shape = with_rows(None, &without_rows(&list.shape)?);
    let mut cut = cutter(tensor);
    lengths.into_iter().try_for_each(|len| list.push(cut(&[&[len], row].concat())?))?;
    give(list)
}

pub(super) fn set_item(call: Call) -> Results {
    let grows = call.node.attr("resize_if_index_out_of_bounds") == Some(&AttrValue::Bool(true));
    call.change(|list, inputs| {
        let index = natural("index", number("index", &inputs[0])?)?;
        if grows && index >= list.len() {
            list.resize(index + 1)?;
        }
        list.set(index, inputs[1].clone())
    })
}

pub(super) fn push_back(call: Call) -> Results {
    call.change(|list, inputs| list.push(inputs[0].clone()))
}

pub(super) fn pop_back(call: Call) -> Results {
    let list = call.list(0)?;
    let last = list.len().checked_sub(1).ok_or_else(|| Error::invalid_argument("the list is empty"))?;
    let item = item(&call, last, 1)?;
    let mut results = call.change(|list, _| list.resize(last))?;
    results.push(item);
    Ok(results)
}

pub(super) fn resize(call: Call) -> Results {
    call.change(|list, inputs| list.resize(natural("size", number("size", &inputs[0])?)?))
}

pub(super) fn concat_lists(call: Call) -> Results {
    let (first, second) = (call.list(0)?, call.list(1)?.clone());
    ensure!(first.shape == second.shape, "the lists hold the shapes {} and {}", first.shape, second.shape);
    call.change(|list, _| {
        let start = list.len();
        list.resize(start + second.len())?;
        (start..).zip(second.iter()).try_for_each(|(index, item)| item.map_or(Ok(()), |it| list.set(index, it.clone())))
    })
}

pub(super) fn get_item(call: Call) -> Results {
    Ok(vec![item(&call, natural("index", number("index", &call.inputs[1])?)?, 2)?])
}

fn item(call: &Call, index: usize, shape_input: usize) -> Result<Tensor> {
    let list = call.list(0)?;
    if let Some(item) = list.get(index)? {
        return Ok(item.clone());
    }
    let wanted = call.shape(shape_input)?;
    let known = list.shape.merge(&wanted).ok().and_then(|shape| shape.known_dims());
    Tensor::zeros(list.dtype, &known.map_or_else(|| list.common_dims(&wanted, list.iter()), Ok)?)
}

pub(super) fn length(call: Call) -> Results {
    Ok(vec![Tensor::scalar(TensorList::of(&call.inputs[0])?.len() as i32)])
}

pub(super) fn element_shape(call: Call) -> Results {
    let (dims, values) = match TensorList::of(&call.inputs[0])?.shape.dims() {
        Some(dims) => (vec![dims.len()], dims.iter().map(|dim| dim.map_or(-1, |dim| dim as i64)).collect()),
        None => (Vec::new(), vec![-1]),
    };
    if call.node.output_types().eq([DType::I64]) {
        return Ok(vec![Tensor::from_vec(&dims, values)?]);
    }
    let narrow: Option<Vec<i32>> = values.iter().map(|dim| (*dim).try_into().ok()).collect();
    let too_large = || Error::invalid_argument(format!("the shape {values:?} does not fit in int32"));
    Ok(vec![Tensor::from_vec(&dims, narrow.ok_or_else(too_large)?)?])
}

pub(super) fn stack(call: Call) -> Results {
    let list = call.list(0)?;
    if let Some(AttrValue::Int(count)) = call.node.attr("num_elements") {
        ensure!([-1, list.len() as i64].contains(count), "num_elements is {count}, but the list has {}", list.len());
    }
    stack_items(list, &call.shape(1)?, list.len(), list.iter())
}

pub(super) fn gather(call: Call) -> Results {
    let list = call.list(0)?;
    let items = indices(&call.inputs[1])?.into_iter().map(|index| list.get(index)).collect::<Result<Vec<_>>>()?;
    stack_items(list, &call.shape(2)?, items.len(), items.iter().copied())
}

fn stack_items<'a>(
    list: &TensorList,
    wanted: &Shape,
    count: usize,
    items: impl Iterator<Item = Option<&'a Tensor>> + Clone,
) -> Results {
    let dims = list.common_dims(wanted, items.clone())?;
    let len = element_count(&dims)?;
    Ok(vec![join(list.dtype, &[&[count], &dims[..]].concat(), items.map(|item| (len, item)))?])
}

/// An item that is not set has as many rows as `leading_dims` says, or else as all the others have.
pub(super) fn concat(call: Call) -> Results {
    let list = call.list(0)?;
    let (wanted, leading_dims) = match call.node.attr("element_shape") {
        Some(AttrValue::Shape(shape)) => (with_rows(None, &without_rows(shape)?), &[][..]),
        _ => (call.shape(1)?, call.inputs[2].as_slice::<i64>()?),
    };
    let shape = list.shape.merge(&wanted).map_err(|error| error.context("element_shape"))?;
    let (mut row, stated) = (without_rows(&shape)?, shape.dims().and_then(|dims| dims[0]));
    let mut counts = Vec::new();
    for item in list.iter().flatten() {
        let (count, dims) = rows_of(item)?;
        row = row.merge(&dims.into()).map_err(|error| error.context("the items' rows"))?;
        ensure!(stated.is_none_or(|stated| stated == count), "element_shape is {shape}, but an item is {item:?}");
        counts.push(count);
    }
    counts.dedup();
    let usual = stated.or(if let [count] = counts[..] { Some(count) } else { None });
    let unknown = || Error::invalid_argument(format!("no item has been set, and a row is only known to be {row}"));
    let row = row.known_dims().ok_or_else(unknown)?;

    let count = |(index, item): (usize, Option<&Tensor>)| match (item, leading_dims.get(index), usual) {
        (Some(item), ..) => Ok(item.dims()[0]),
        (None, Some(count), _) => natural("a leading dim", *count),
        (None, None, Some(count)) => Ok(count),
        _ => Err(Error::invalid_argument(format!("item {index} has not been set, and its number of rows is unknown"))),
    };
    let counts = list.iter().enumerate().map(count).collect::<Result<Vec<_>>>()?;
    let (total, len) = (counts.iter().fold(0, |sum, count| count.saturating_add(sum)), element_count(&row)?);
    let parts = counts.iter().map(|count| count * len).zip(list.iter());
    let tensor = join(list.dtype, &[&[total], &row[..]].concat(), parts)?;
    Ok(vec![tensor, Tensor::from_vec(&[counts.len()], counts.iter().map(|count| *count as i64).collect())?])
}

/// The shape of one row of a tensor.
pub(super) fn without_rows(shape: &Shape) -> Result<Shape> {
    ensure!(shape.rank() != Some(0), "the items need at least one axis, but element_shape is []");
    Ok(shape.dims().map_or_else(Shape::unknown, |dims| Shape::new(dims[1..].iter().copied())))
}

/// The shape of a tensor with this many such rows.
pub(super) fn with_rows(count: Option<usize>, row: &Shape) -> Shape {
    row.dims().map_or_else(Shape::unknown, |dims| Shape::new([count].iter().chain(dims).copied()))
}
