//! Shapes, axes and indices as terms, always of `int64`. All of this works on tensors of unknown rank.

use opdock_host::{DType, Tensor};

use super::term::{Site, Term};

impl<'a> Site<'a> {
    pub(super) fn int(&'a self, number: i64) -> Term<'a> {
        self.term(Ok(Tensor::scalar(number).into()))
    }

    pub(super) fn ints(&'a self, numbers: impl IntoIterator<Item = i64>) -> Term<'a> {
        let numbers: Vec<_> = numbers.into_iter().collect();
        self.term(Tensor::from_slice(&[numbers.len()], &numbers).map(Into::into))
    }

    /// A vector of scalars.
    pub(super) fn vector(&'a self, scalars: &[Term<'a>]) -> Term<'a> {
        self.op("Pack", scalars, &[])
    }
}

impl<'a> Term<'a> {
    pub(super) fn index(self) -> Term<'a> {
        self.cast(DType::I64)
    }

    pub(super) fn shape(self) -> Term<'a> {
        self.then(|value| {
            Ok(match value.shape()?.known_dims() {
                Some(dims) => self.site.ints(dims.into_iter().map(|dim| dim as i64)),
                None => self.site.op("Shape", &[self], &[("out_type", DType::I64.into())]),
            })
        })
    }

    pub(super) fn rank(self) -> Term<'a> {
        self.then(|value| {
            Ok(value.shape()?.rank().map_or_else(|| self.apply("Rank").index(), |rank| self.site.int(rank as i64)))
        })
    }

    pub(super) fn size(self) -> Term<'a> {
        self.then(|value| {
            Ok(match value.shape()?.known_dims() {
                Some(dims) => self.site.int(opdock_plugin_api::element_count(&dims)? as i64),
                None => self.site.op("Size", &[self], &[("out_type", DType::I64.into())]),
            })
        })
    }

    pub(super) fn reshape(self, shape: Term<'a>) -> Term<'a> {
        self.with("Reshape", shape)
    }

    pub(super) fn flat(self) -> Term<'a> {
        self.reshape(self.site.ints([-1]))
    }

    /// With one unknown size the shape is still a constant, so that inference keeps the other sizes.
    pub(super) fn reshape_like(self, other: Term<'a>) -> Term<'a> {
        other.then(|value| {
            let shape = value.shape()?;
            let open = |dims: &[_]| dims.iter().filter(|dim| matches!(dim, None | Some(0))).count();
            Ok(self.reshape(match shape.dims().filter(|dims| open(dims) <= 1) {
                Some(dims) => self.site.ints(dims.iter().map(|dim| dim.map_or(-1, |size| size as i64))),
                None => other.shape(),
            }))
        })
    }

    /// Sums over the axes along which `operand` is broadcast to this term's shape.
    pub(super) fn sum_to(self, operand: Term<'a>) -> Term<'a> {
        self.then(|value| {
            let own = value.shape()?.known_dims();
            if own.is_some() && own == operand.value()?.shape()?.known_dims() {
                return Ok(self);
            }
            let axes = operand.shape().with("BroadcastGradientArgs", self.shape());
            Ok(self.with("Sum", axes).reshape_like(operand))
        })
    }

    /// An input that decides a shape, as a constant if inference knows it. Others are not taken for constants, because
    /// a run may feed them.
    pub(super) fn fixed(self) -> Term<'a> {
        self.then(|value| Ok(value.inferred().map_or(self, |known| self.site.term(Ok(known.clone().into()))))).index()
    }

    /// Axes that may count from the end, as axes that do not.
    pub(super) fn normalized(self, rank: Term<'a>) -> Term<'a> {
        let axes = self.fixed();
        axes.is_negative().select(axes + rank, axes)
    }

    /// For each of `rank` axes, 1 if it is among these and else 0.
    pub(super) fn marks(self, rank: Term<'a>) -> Term<'a> {
        let axes = self.normalized(rank);
        self.site.op("UnsortedSegmentSum", &[axes.apply("OnesLike"), axes, rank], &[])
    }

    /// The elements of a vector from `start` up to `end`.
    pub(super) fn part(self, start: Term<'a>, end: Term<'a>) -> Term<'a> {
        self.site.op("Slice", &[self, start.flat(), (end - start).flat()], &[])
    }

    /// Joins two tensors along their first axis.
    pub(super) fn followed_by(self, other: Term<'a>) -> Term<'a> {
        self.site.op("ConcatV2", &[self, other, self.site.int(0)], &[])
    }

    /// The product of a vector's elements.
    pub(super) fn product(self) -> Term<'a> {
        self.with("Prod", self.site.int(0))
    }

    /// The numbers from 0 up to this scalar.
    pub(super) fn range(self) -> Term<'a> {
        self.site.op("Range", &[self.site.int(0), self, self.site.int(1)], &[])
    }
}
