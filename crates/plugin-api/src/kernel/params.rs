//! Turns a function's parameter list into a kernel's signature, and a call into its arguments.

#![allow(unsafe_code)]

use std::slice;

use super::context::Frame;
use super::{AnyInput, AnyOutput, Context, Input, Output};
use crate::boundary::{array, text};
use crate::{DType, Element, Error, Result, abi};

/// A function that can be a kernel's `compute`, with the state `S` and the parameters `P`.
#[diagnostic::on_unimplemented(
    message = "this function cannot be the `compute` of a kernel whose state is `{S}`",
    note = "it takes up to 12 parameters, each with its type written out: `&{S}`, `Context`, `Input<T>`, `Output<T>`, \
            `AnyInput`, `AnyOutput`, or a `Vec` of inputs or outputs",
    note = "it returns `Result<()>`, and it is `Send + Sync + 'static`"
)]
pub trait Compute<S, P>: Send + Sync + 'static {
    #[doc(hidden)]
    fn declare(signature: &mut Signature) -> Result<()>;

    #[doc(hidden)]
    fn run<'a>(&self, state: &'a S, cursor: &mut Cursor<'a>) -> Result<()>;
}

/// A parameter of `compute`. `At<'a>` is the same type with the lifetime of one call.
pub trait Param<S> {
    type At<'a>
    where
        S: 'a;

    fn declare(signature: &mut Signature) -> Result<()>;

    fn take<'a>(state: &'a S, cursor: &mut Cursor<'a>) -> Result<Self::At<'a>>;
}

/// A parameter that stands for one tensor.
pub trait Arg {
    type At<'a>;
    const SIDE: usize;
    const DTYPE: Option<DType>;

    /// # Safety
    /// No other token was made for this tensor of the call.
    unsafe fn token<'a>(frame: &'a Frame<'a>, index: usize) -> Result<Self::At<'a>>;
}

const INPUTS: usize = 0;
const OUTPUTS: usize = 1;

/// The schema's inputs and outputs that no parameter has claimed yet.
pub struct Signature<'a> {
    args: [slice::Iter<'a, abi::Arg>; 2],
    lengths: Vec<usize>,
}

impl<'a> Signature<'a> {
    /// # Safety
    /// `setup`, and all that it leads to, is valid.
    pub(super) unsafe fn new(setup: &'a abi::Setup) -> Signature<'a> {
        // SAFETY: the caller vouches for the arrays.
        let args = unsafe { [array(setup.inputs, setup.input_count), array(setup.outputs, setup.output_count)] };
        Signature { args: args.map(<[_]>::iter), lengths: Vec::new() }
    }

    /// Fails unless the parameters of `F` are the schema's inputs and outputs.
    pub(super) fn check<S, P, F: Compute<S, P>>(mut self) -> Result<Lengths> {
        F::declare(&mut self)?;
        match self.args.iter_mut().find_map(Iterator::next) {
            Some(arg) => Err(mismatch(arg, "has no parameter")),
            None => Ok(Lengths(self.lengths.into())),
        }
    }

    fn claim(&mut self, side: usize, dtype: Option<DType>, is_list: bool) -> Result<()> {
        let arg = self.args[side].next().ok_or_else(|| {
            Error::internal(format!("compute takes more {} than the op has", ["inputs", "outputs"][side]))
        })?;
        if is_list {
            self.lengths.push(arg.count);
        } else if arg.count != 1 {
            return Err(mismatch(arg, "is a list, so its parameter has to be a Vec"));
        }
        // SAFETY: the argument has `count` types.
        let types = unsafe { array(arg.types, arg.count) };
        match dtype.and_then(|wanted| types.iter().find(|own| **own != wanted).zip(Some(wanted))) {
            Some((own, wanted)) => Err(mismatch(arg, &format!("is {own}, but its parameter takes {wanted}"))),
            None => Ok(()),
        }
    }
}

fn mismatch(arg: &abi::Arg, problem: &str) -> Error {
    // SAFETY: the argument comes from a valid setup.
    Error::internal(format!("compute does not fit the op: '{}' {problem}", unsafe { text(arg.name) }))
}

/// The length of each `Vec` parameter.
pub(super) struct Lengths(Box<[usize]>);

impl Lengths {
    /// A frame has one cursor, so each of its tensors gets one token.
    #[inline]
    pub(super) fn cursor<'a>(&'a self, frame: &'a Frame<'a>) -> Cursor<'a> {
        Cursor { frame, next: [0; 2], lengths: self.0.iter() }
    }
}

/// The tensors of a call that no parameter has taken yet.
pub struct Cursor<'a> {
    frame: &'a Frame<'a>,
    next: [usize; 2],
    lengths: slice::Iter<'a, usize>,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn take<A: Arg>(&mut self) -> Result<A::At<'a>> {
        self.next[A::SIDE] += 1;
        // SAFETY: the cursor passes each index once.
        unsafe { A::token(self.frame, self.next[A::SIDE] - 1) }
    }
}

impl<S> Param<S> for &S {
    type At<'a>
        = &'a S
    where
        S: 'a;

    fn declare(_: &mut Signature) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn take<'a>(state: &'a S, _: &mut Cursor<'a>) -> Result<&'a S> {
        Ok(state)
    }
}

impl<S> Param<S> for Context<'_> {
    type At<'a>
        = Context<'a>
    where
        S: 'a;

    fn declare(_: &mut Signature) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn take<'a>(_: &'a S, cursor: &mut Cursor<'a>) -> Result<Context<'a>> {
        Ok(Context(cursor.frame))
    }
}

impl<S, A: Arg> Param<S> for Vec<A> {
    type At<'a>
        = Vec<A::At<'a>>
    where
        S: 'a;

    fn declare(signature: &mut Signature) -> Result<()> {
        signature.claim(A::SIDE, A::DTYPE, true)
    }

    fn take<'a>(_: &'a S, cursor: &mut Cursor<'a>) -> Result<Self::At<'a>> {
        (0..cursor.lengths.next().copied().unwrap_or(0)).map(|_| cursor.take::<A>()).collect()
    }
}

macro_rules! args {
    ($($name:ident $(<$T:ident>)?: $side:expr, $dtype:expr;)*) => {$(
        impl<$($T: Element)?> Arg for $name<'_, $($T)?> {
            type At<'a> = $name<'a, $($T)?>;
            const SIDE: usize = $side;
            const DTYPE: Option<DType> = $dtype;

            #[inline]
            unsafe fn token<'a>(frame: &'a Frame<'a>, index: usize) -> Result<Self::At<'a>> {
                // SAFETY: the same contract.
                unsafe { $name::new(frame, index) }
            }
        }

        impl<S, $($T: Element)?> Param<S> for $name<'_, $($T)?> {
            type At<'a> = $name<'a, $($T)?> where S: 'a;

            fn declare(signature: &mut Signature) -> Result<()> {
                signature.claim($side, $dtype, false)
            }

            #[inline]
            fn take<'a>(_: &'a S, cursor: &mut Cursor<'a>) -> Result<$name<'a, $($T)?>> {
                cursor.take::<Self>()
            }
        }
    )*};
}

args! {
    Input<T>: INPUTS, Some(T::DTYPE);
    AnyInput: INPUTS, None;
    Output<T>: OUTPUTS, Some(T::DTYPE);
    AnyOutput: OUTPUTS, None;
}

/// Implements `Compute` for functions of each number of parameters up to the number given.
///
/// The first `Fn` bound lets the compiler infer the parameters. The second makes the function accept them at every
/// lifetime, so that nothing borrowed from a call can escape it.
macro_rules! computes {
    (@one $($P:ident)*) => {
        #[allow(unused_variables, non_snake_case, clippy::too_many_arguments)]
        impl<S: 'static, F, $($P: Param<S>),*> Compute<S, fn($($P),*)> for F
        where
            F: Fn($($P),*) -> Result<()> + for<'a> Fn($($P::At<'a>),*) -> Result<()> + Send + Sync + 'static,
        {
            fn declare(signature: &mut Signature) -> Result<()> {
                $($P::declare(signature)?;)*
                Ok(())
            }

            #[inline(always)]
            fn run<'a>(&self, state: &'a S, cursor: &mut Cursor<'a>) -> Result<()> {
                #[inline(always)]
                fn call<$($P),*>(function: &impl Fn($($P),*) -> Result<()>, $($P: $P),*) -> Result<()> {
                    function($($P),*)
                }
                call(self, $($P::take(state, cursor)?),*)
            }
        }
    };
    () => { computes!(@one); };
    ($first:ident $($rest:ident)*) => {
        computes!(@one $first $($rest)*);
        computes!($($rest)*);
    };
}

computes!(P1 P2 P3 P4 P5 P6 P7 P8 P9 P10 P11 P12);
