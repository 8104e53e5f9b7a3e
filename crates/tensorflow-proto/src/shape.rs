//! Shapes.

use opdock_host::{Error, Result, Shape};
use opdock_plugin_api::abi::MAX_RANK;
use opdock_plugin_api::ensure;
use prost::Message;

/// A shape that may be partly unknown.
#[derive(Clone, PartialEq, Message)]
pub struct TensorShapeProto {
    /// The dimensions, outermost first.
    #[prost(message, repeated, tag = "2")]
    pub dim: Vec<Dim>,
    /// Whether even the rank is unknown.
    #[prost(bool, tag = "3")]
    pub unknown_rank: bool,
}

/// One dimension.
#[derive(Clone, PartialEq, Message)]
pub struct Dim {
    /// -1 if it is unknown.
    #[prost(int64, tag = "1")]
    pub size: i64,
}

impl From<&Shape> for TensorShapeProto {
    fn from(shape: &Shape) -> TensorShapeProto {
        let dim = |size: &Option<usize>| Dim { size: size.and_then(|size| size.try_into().ok()).unwrap_or(-1) };
        let dim = shape.dims().unwrap_or_default().iter().map(dim).collect();
        TensorShapeProto { dim, unknown_rank: shape.rank().is_none() }
    }
}

impl TensorShapeProto {
    /// The host's form of it.
    pub fn to_shape(&self) -> Result<Shape> {
        let rank = self.dim.len();
        if self.unknown_rank {
            ensure!(rank == 0, "a shape of unknown rank has {rank} dimensions");
            return Ok(Shape::unknown());
        }
        ensure!(rank <= MAX_RANK, "a rank of {rank} is more than the limit of {MAX_RANK}");
        let size = |Dim { size }: &Dim| match size {
            -1 => Ok(None),
            _ => {
                usize::try_from(*size).map(Some).map_err(|_| Error::invalid_argument(format!("a dimension is {size}")))
            }
        };
        self.dim.iter().map(size).collect::<Result<Vec<_>>>().map(Shape::new)
    }
}
