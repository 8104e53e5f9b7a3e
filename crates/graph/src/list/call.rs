//! The inputs and attributes of one run of an op on lists.

use opdock_host::{AttrValue, DType, Error, Result, Shape, Tensor};
use opdock_plugin_api::abi::MAX_RANK;
use opdock_plugin_api::ensure;
use smallvec::SmallVec;

use super::tensor_list::TensorList;
use crate::Node;

/// Its node has been checked against the op's schema, so the inputs have the right types.
pub(super) struct Call<'a> {
    pub(super) node: &'a Node,
    pub(super) inputs: SmallVec<[Tensor; 4]>,
}

impl Call<'_> {
    pub(super) fn dtype(&self) -> Result<DType> {
        match self.node.attr("element_dtype") {
            Some(AttrValue::Type(dtype)) => Ok(*dtype),
            _ => Err(Error::internal("the op has no element_dtype")),
        }
    }

    /// An input that is a list of the op's `element_dtype`.
    pub(super) fn list(&self, input: usize) -> Result<&TensorList> {
        let list = TensorList::of(&self.inputs[input])?;
        list.check_dtype(self.dtype()?).map(|()| list)
    }

    /// Changes the list that is the first input. `change` gets the others.
    pub(super) fn change(
        mut self,
        change: impl FnOnce(&mut TensorList, &[Tensor]) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        Ok(vec![TensorList::change(self.inputs.remove(0), |list| change(list, &self.inputs))?])
    }

    pub(super) fn shape(&self, input: usize) -> Result<Shape> {
        shape_in(&self.inputs[input])
    }
}

/// A size or an index that is not negative.
pub(super) fn natural(name: &str, number: impl Into<i64>) -> Result<usize> {
    let number = number.into();
    usize::try_from(number).map_err(|_| Error::invalid_argument(format!("{name} cannot be negative, but is {number}")))
}

pub(super) fn number(name: &str, tensor: &Tensor) -> Result<i32> {
    tensor.scalar().map_err(|error| error.context(name))
}

/// The same where -1 stands for none.
pub(super) fn optional(name: &str, number: impl Into<i64>) -> Result<Option<usize>> {
    Some(number.into()).filter(|number| *number != -1).map(|number| natural(name, number)).transpose()
}

/// The shape that an `element_shape` stands for: -1 is an unknown dim in a vector, and an unknown rank on its own.
pub(super) fn shape_in(tensor: &Tensor) -> Result<Shape> {
    ensure!(tensor.len() <= MAX_RANK, "element_shape has more than the limit of {MAX_RANK} dims");
    let dims: Vec<i64> = match tensor.as_slice::<i32>() {
        Ok(dims) => dims.iter().map(|dim| i64::from(*dim)).collect(),
        Err(_) => tensor.as_slice()?.to_vec(),
    };
    match (tensor.rank(), &dims[..]) {
        (0, [-1]) => Ok(Shape::unknown()),
        (1, _) => {
            let dims = dims.iter().map(|dim| optional("a dim of element_shape", *dim));
            dims.collect::<Result<Vec<_>>>().map(Shape::new)
        }
        (rank, _) => Err(Error::invalid_argument(format!(
            "element_shape has to be a vector or -1, but is {dims:?} with rank {rank}"
        ))),
    }
}
