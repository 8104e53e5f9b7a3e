//! A list of tensors, as a variant holds it.

use opdock_host::{DType, Error, Result, Shape, Tensor};
use opdock_plugin_api::ensure;

use super::slots::Slots;
use crate::function::MAX_DEPTH;

/// The most items in a list.
const MAX_LEN: usize = 1 << 26;

#[derive(Clone)]
pub(super) struct TensorList {
    pub(super) dtype: DType,
    /// What the shape of every item fits.
    pub(super) shape: Shape,
    /// The length past which nothing can be appended, if its maker gave one.
    pub(super) capacity: Option<usize>,
    /// How deeply lists lie inside it, at most. Dropping it takes stack in proportion.
    depth: usize,
    items: Slots,
}

impl TensorList {
    pub(super) fn new(dtype: DType, shape: Shape) -> TensorList {
        TensorList { dtype, shape, capacity: None, depth: 0, items: Slots::default() }
    }

    pub(super) fn of(tensor: &Tensor) -> Result<&TensorList> {
        tensor.as_variant().ok_or_else(|| Error::invalid_argument(format!("{tensor:?} is no tensor list")))
    }

    /// Changes the list in a tensor: in place, unless something else holds that too.
    pub(super) fn change(mut tensor: Tensor, change: impl FnOnce(&mut TensorList) -> Result<()>) -> Result<Tensor> {
        if let Some(list) = tensor.as_variant_mut() {
            return change(list).map(|()| tensor);
        }
        let mut list = TensorList::of(&tensor)?.clone();
        change(&mut list).and_then(|()| Tensor::variant(list))
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    /// `None` stands for an item that has not been set.
    pub(super) fn iter(&self) -> impl Iterator<Item = Option<&Tensor>> + Clone {
        self.items.iter()
    }

    pub(super) fn get(&self, index: usize) -> Result<Option<&Tensor>> {
        self.check_index(index).map(|()| self.items.get(index))
    }

    pub(super) fn set(&mut self, index: usize, item: Tensor) -> Result<()> {
        self.check_index(index)?;
        let is_open_or_equal = |(dim, size): (&Option<usize>, &usize)| dim.is_none_or(|dim| dim == *size);
        let fits = |dims: &[_]| dims.len() == item.rank() && dims.iter().zip(item.dims()).all(is_open_or_equal);
        ensure!(
            item.dtype() == self.dtype && self.shape.dims().is_none_or(fits),
            "the list holds {}{}, but the item is {}{:?}",
            self.dtype,
            self.shape,
            item.dtype(),
            item.dims()
        );
        if let Some(inner) = item.as_variant::<TensorList>() {
            if inner.depth >= MAX_DEPTH {
                return Err(Error::resource_exhausted(format!("lists nest more than {MAX_DEPTH} deep")));
            }
            self.depth = self.depth.max(inner.depth + 1);
        }
        *self.items.slot(index) = Some(item);
        Ok(())
    }

    pub(super) fn resize(&mut self, len: usize) -> Result<()> {
        if len > MAX_LEN {
            return Err(Error::resource_exhausted(format!("a list has at most {MAX_LEN} items, and not {len}")));
        }
        self.items.resize(len);
        Ok(())
    }

    /// Makes it long enough to have this index, if its capacity allows.
    pub(super) fn reach(&mut self, index: usize) -> Result<()> {
        let capacity = self.capacity.unwrap_or(usize::MAX);
        ensure!(index < capacity, "the list was made for at most {capacity} items, and is full");
        self.resize(self.len().max(index + 1))
    }

    pub(super) fn push(&mut self, item: Tensor) -> Result<()> {
        self.reach(self.len()).and_then(|()| self.set(self.len() - 1, item))
    }

    pub(super) fn check_dtype(&self, dtype: DType) -> Result<()> {
        ensure!(dtype == self.dtype, "the list holds {}, but element_dtype is {dtype}", self.dtype);
        Ok(())
    }

    /// The one shape that `items` have, and that those which are not set get. `wanted` may add to what is known of it.
    pub(super) fn common_dims<'a>(
        &self,
        wanted: &Shape,
        items: impl Iterator<Item = Option<&'a Tensor>>,
    ) -> Result<Vec<usize>> {
        let mut items = items.flatten();
        let shape = self.shape.merge(wanted).map_err(|error| error.context("element_shape"))?;
        let Some(first) = items.next() else {
            let unknown = || format!("no item has been set, and element_shape is only known to be {shape}");
            return shape.known_dims().ok_or_else(|| Error::invalid_argument(unknown()));
        };
        shape.merge(&first.dims().into()).map_err(|error| error.context("element_shape and an item"))?;
        match items.find(|item| item.dims() != first.dims()) {
            Some(other) => Err(Error::invalid_argument(format!(
                "the items' shapes {:?} and {:?} differ",
                first.dims(),
                other.dims()
            ))),
            None => Ok(first.dims().to_vec()),
        }
    }

    fn check_index(&self, index: usize) -> Result<()> {
        ensure!(index < self.len(), "there is no item {index} in a list of {}", self.len());
        Ok(())
    }
}
