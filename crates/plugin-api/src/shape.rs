//! Shapes that may be partly unknown, as shape functions see them.

use std::fmt;

use crate::{Error, Result, ShapeContext, abi, ensure};

/// The size of one dimension, if it is known.
pub type Dim = Option<usize>;

/// A shape whose rank, or some of whose dimensions, may be unknown. It prints as `[2, ?]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape(Option<Vec<Dim>>);

impl Shape {
    /// A shape of known rank, from `usize`s or from [`Dim`]s.
    pub fn new<D: Into<Dim>>(dims: impl IntoIterator<Item = D>) -> Shape {
        Shape(Some(dims.into_iter().map(Into::into).collect()))
    }

    /// The shape of rank 0.
    pub fn scalar() -> Shape {
        Shape(Some(Vec::new()))
    }

    /// A shape of unknown rank.
    pub fn unknown() -> Shape {
        Shape(None)
    }

    /// The shape function of an op whose outputs all have the shape of one input.
    pub fn like(input: &'static str) -> impl Fn(&ShapeContext) -> Result<Vec<Shape>> + Send + Sync {
        move |context| Ok(vec![context.input(input)?; context.output_count()])
    }

    /// The dimensions, if the rank is known.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.0.as_deref()
    }

    /// The rank, if it is known.
    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[Dim]>::len)
    }

    /// The dimensions, if all are known.
    pub fn known_dims(&self) -> Option<Vec<usize>> {
        self.dims()?.iter().copied().collect()
    }

    /// The dimensions of a shape that has to have this rank.
    pub fn with_rank(&self, rank: usize) -> Result<Vec<Dim>> {
        check_rank(rank)?;
        ensure!(self.rank().is_none_or(|own| own == rank), "expected rank {rank}, but the shape is {self}");
        Ok(self.0.clone().unwrap_or_else(|| vec![None; rank]))
    }

    /// All that is known from two descriptions of the same shape. Fails if they disagree.
    pub fn merge(&self, other: &Shape) -> Result<Shape> {
        let (Some(own), Some(others)) = (self.dims(), other.dims()) else {
            return Ok(Shape(self.0.clone().or_else(|| other.0.clone())));
        };
        let pairs = own.iter().zip(others);
        let agree = own.len() == others.len() && pairs.clone().all(|(a, b)| a.is_none() || b.is_none() || a == b);
        ensure!(agree, "the shapes {self} and {other} differ");
        Ok(Shape::new(pairs.map(|(a, b)| a.or(*b))))
    }

    /// The shape to which two shapes broadcast, by NumPy's rules.
    pub fn broadcast(&self, other: &Shape) -> Result<Shape> {
        let (Some(own), Some(others)) = (self.dims(), other.dims()) else { return Ok(Shape::unknown()) };
        let from_end = |dims: &[Dim], back: usize| dims.len().checked_sub(back).map_or(Some(1), |axis| dims[axis]);
        let dim = |back| match (from_end(own, back), from_end(others, back)) {
            (Some(1), dim) | (dim, Some(1)) | (None, dim) | (dim, None) => Ok(dim),
            (a, b) if a == b => Ok(a),
            _ => Err(Error::invalid_argument(format!("the shapes {self} and {other} do not broadcast"))),
        };
        Ok(Shape(Some((1..=own.len().max(others.len())).rev().map(dim).collect::<Result<_>>()?)))
    }

    /// Lends the shape in the ABI's form.
    #[doc(hidden)]
    pub fn to_abi(&self) -> (abi::Shape, Vec<i64>) {
        let known = |dim: &Dim| dim.and_then(|size| i64::try_from(size).ok()).unwrap_or(-1);
        let dims: Vec<i64> = self.dims().unwrap_or_default().iter().map(known).collect();
        (abi::Shape { dims: dims.as_ptr(), rank: self.rank().map_or(-1, |rank| rank as isize) }, dims)
    }

    /// Copies a shape of the ABI.
    ///
    /// # Safety
    /// `shape` has as many dims as it says.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn from_abi(shape: abi::Shape) -> Result<Shape> {
        let Ok(rank) = usize::try_from(shape.rank) else { return Ok(Shape::unknown()) };
        check_rank(rank)?;
        // SAFETY: the caller vouches for the dims.
        let dims = unsafe { crate::boundary::array(shape.dims, rank) };
        Ok(Shape::new(dims.iter().map(|&size| usize::try_from(size).ok())))
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Shape {
        Shape::new(dims.iter().copied())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.write_str("[...]") };
        let dims: Vec<_> = dims.iter().map(|dim| dim.map_or("?".into(), |size| size.to_string())).collect();
        write!(f, "[{}]", dims.join(", "))
    }
}

#[inline]
fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= abi::MAX_RANK, "a rank of {rank} is more than the limit of {}", abi::MAX_RANK);
    Ok(())
}

/// The number of elements in a tensor of these dims.
///
/// It fails unless the product of the dims that are not 0 fits an `isize`. So no product of some of a tensor's dims
/// overflows, even if the tensor is empty.
#[inline]
pub fn element_count(dims: &[usize]) -> Result<usize> {
    #[cold]
    fn too_large(dims: &[usize]) -> Error {
        Error::resource_exhausted(format!("a tensor of shape {dims:?} is too large"))
    }
    check_rank(dims.len())?;
    let (mut bound, mut count) = (1_usize, 1_usize);
    for &dim in dims {
        bound = bound.saturating_mul(dim.max(1));
        count = count.wrapping_mul(dim);
    }
    if bound <= isize::MAX as usize { Ok(count) } else { Err(too_large(dims)) }
}
