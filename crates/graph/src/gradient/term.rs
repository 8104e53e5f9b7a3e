//! The notation of the standard rules. A [`Term`] is a value or the error that it would have caused, so that a rule
//! reads as its formula and fails once, at the end.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use opdock_host::{AttrValue, DType, Error, Result, Tensor, bf16, f16};
use opdock_plugin_api::ensure;

use super::{Backward, is_differentiable};
use crate::Value;
use crate::context::Attrs;

/// One use of a rule: the op that is differentiated, and the terms made so far.
pub(super) struct Site<'a> {
    pub(super) step: &'a Backward<'a>,
    terms: RefCell<Vec<Result<Value>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    pub(super) site: &'a Site<'a>,
    slot: usize,
}

impl<'a> Site<'a> {
    pub(super) fn new(step: &'a Backward<'a>) -> Site<'a> {
        Site { step, terms: RefCell::default() }
    }

    pub(super) fn term(&'a self, value: Result<Value>) -> Term<'a> {
        let mut terms = self.terms.borrow_mut();
        terms.push(value);
        Term { site: self, slot: terms.len() - 1 }
    }

    /// An input of the op.
    pub(super) fn x(&'a self, index: usize) -> Term<'a> {
        self.term(first(self.step.inputs.iter().skip(index).cloned()))
    }

    /// The output of the op.
    pub(super) fn y(&'a self) -> Term<'a> {
        self.term(first(self.step.outputs.iter().cloned()))
    }

    /// The gradient of the output.
    pub(super) fn dy(&'a self) -> Term<'a> {
        self.term(self.step.output_gradient(0))
    }

    pub(super) fn has(&self, attr: &str, value: impl Into<AttrValue>) -> bool {
        self.step.attr(attr) == Some(&value.into())
    }

    /// The op's attributes of these names, for another op.
    pub(super) fn attrs(&self, names: &[&'static str]) -> Vec<(&'static str, AttrValue)> {
        names.iter().filter_map(|name| Some((*name, self.step.attr(name)?.clone()))).collect()
    }

    /// The first output of an op.
    pub(super) fn op(&'a self, op: &str, inputs: &[Term<'a>], attrs: Attrs) -> Term<'a> {
        self.term(self.run(op, inputs, attrs).and_then(first))
    }

    /// Arithmetic on known sizes and indices is done at once. So a rule is written for shapes that are not known until
    /// it runs, and still leaves only constants in a graph whose shapes are.
    pub(super) fn run(&self, op: &str, inputs: &[Term], attrs: Attrs) -> Result<Vec<Value>> {
        let is_taken = self.step.context.library().contains(op);
        ensure!(!is_taken, "its rule needs the op {op}, whose name a function has taken; rename the function");
        let inputs = inputs.iter().map(|input| input.value()).collect::<Result<Vec<_>>>()?;
        let indices = inputs
            .iter()
            .map(|input| input.known().filter(|known| !is_differentiable(known.dtype())).map(Tensor::view));
        match indices.collect::<Option<Vec<_>>>() {
            Some(known) => Ok(self.step.context.host().call(op, &known, attrs)?.into_iter().map(Value::from).collect()),
            None => self.step.context.execute(op, &inputs.iter().collect::<Vec<_>>(), attrs),
        }
    }
}

impl<'a> Term<'a> {
    pub(super) fn value(self) -> Result<Value> {
        self.site.terms.borrow()[self.slot].clone()
    }

    /// A term that depends on what is known of this one.
    pub(super) fn then(self, next: impl FnOnce(&Value) -> Result<Term<'a>>) -> Term<'a> {
        self.value().and_then(|value| next(&value)).unwrap_or_else(|error| self.site.term(Err(error)))
    }

    /// An op of one input.
    pub(super) fn apply(self, op: &str) -> Term<'a> {
        self.site.op(op, &[self], &[])
    }

    /// An op of two inputs.
    pub(super) fn with(self, op: &str, other: Term<'a>) -> Term<'a> {
        self.site.op(op, &[self, other], &[])
    }

    /// A scalar of this term's type.
    pub(super) fn number(self, number: f64) -> Term<'a> {
        self.then(|value| {
            let scalar = match value.dtype() {
                DType::F16 => Tensor::scalar(f16::from_f64(number)),
                DType::BF16 => Tensor::scalar(bf16::from_f64(number)),
                DType::F32 => Tensor::scalar(number as f32),
                DType::F64 => Tensor::scalar(number),
                DType::I64 => Tensor::scalar(number as i64),
                other => return Err(Error::unimplemented(format!("it has no gradient for {other}"))),
            };
            Ok(self.site.term(Ok(scalar.into())))
        })
    }

    pub(super) fn cast(self, dtype: DType) -> Term<'a> {
        let cast = || self.site.op("Cast", &[self], &[("DstT", dtype.into())]);
        self.then(|value| Ok(if value.dtype() == dtype { self } else { cast() }))
    }

    pub(super) fn cast_like(self, other: Term<'a>) -> Term<'a> {
        other.then(|other| Ok(self.cast(other.dtype())))
    }

    /// A 16-bit float as `float`, for a formula whose steps could overflow where its result does not.
    pub(super) fn wide(self) -> Term<'a> {
        self.then(|value| Ok(if value.dtype().size() == 2 { self.cast(DType::F32) } else { self }))
    }

    pub(super) fn is_positive(self) -> Term<'a> {
        self.with("Greater", self.number(0.0))
    }

    pub(super) fn is_negative(self) -> Term<'a> {
        self.with("Less", self.number(0.0))
    }

    /// `then` where this is true, and elsewhere `otherwise`.
    pub(super) fn select(self, then: Term<'a>, otherwise: Term<'a>) -> Term<'a> {
        self.site.op("SelectV2", &[self, then, otherwise], &[])
    }

    /// This where `condition` is true, and elsewhere 0.
    pub(super) fn only_where(self, condition: Term<'a>) -> Term<'a> {
        condition.select(self, self.number(0.0))
    }

    /// This where `condition` is false, and elsewhere 0.
    pub(super) fn except_where(self, condition: Term<'a>) -> Term<'a> {
        condition.select(self.number(0.0), self)
    }

    /// `Sum` or `Mean` over some axes, which stay with a size of 1.
    pub(super) fn reduce(self, op: &str, axes: Term<'a>) -> Term<'a> {
        self.site.op(op, &[self, axes], &[("keep_dims", true.into())])
    }
}

fn first(values: impl IntoIterator<Item = Value>) -> Result<Value> {
    values.into_iter().next().ok_or_else(|| Error::invalid_argument("it is not the standard op of that name"))
}

impl<'a> Neg for Term<'a> {
    type Output = Term<'a>;

    fn neg(self) -> Term<'a> {
        self.apply("Neg")
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:literal,)*) => {$(
        impl<'a> $trait for Term<'a> {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                self.with($op, other)
            }
        }

        impl<'a> $trait<f64> for Term<'a> {
            type Output = Term<'a>;

            fn $method(self, number: f64) -> Term<'a> {
                self.with($op, self.number(number))
            }
        }

        impl<'a> $trait<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, term: Term<'a>) -> Term<'a> {
                term.number(self).with($op, term)
            }
        }
    )*};
}

operators! {
    Add add "AddV2",
    Sub sub "Sub",
    Mul mul "Mul",
    Div div "RealDiv",
}
