//! Turns a function's parameter list into a kernel's signature, and a call into its arguments.

#![allow(unsafe_code)]

use std::slice;

use super::context::Frame;
use super::{AnyInput, AnyOutput, Context, Input, InputMut, Output, Strided, StridedMut};
use crate::abi::InputFlags;
use crate::boundary::{array, text};
use crate::{DType, Element, Error, Result, abi};

/// A function that can be a kernel's `compute`, with the state `S` and the parameters `P`.
#[diagnostic::on_unimplemented(
    message = "this function cannot be the `compute` of a kernel whose state is `{S}`",
    note = "it takes up to 12 parameters, each with its type written out: `&{S}`, `Context`, `Input<T>`, `Output<T>`, \
            `InputMut<T>`, `Strided<T>`, `StridedMut<T>`, `AnyInput`, `AnyOutput`, `i64`, `f64`, `bool`, an `Option` of \
            an input, or a `Vec` of inputs or outputs",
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
    /// Whether the input has to be `mut`, and whether it may be `strided`. `None` leaves both to the token.
    const ACCESS: Option<(bool, bool)> = Some((false, false));

    /// # Safety
    /// No other token was made for this tensor of the call, its type agrees with `DTYPE`, and its flags with `ACCESS`.
    unsafe fn token<'a>(frame: &'a Frame<'a>, index: usize) -> Result<Self::At<'a>>;
}

const INPUTS: usize = 0;
const OUTPUTS: usize = 1;

/// The schema's inputs and outputs that no parameter has claimed yet.
pub struct Signature<'a> {
    args: [slice::Iter<'a, abi::Arg>; 2],
    /// Those of the inputs. A host of ABI 1.0 gives none.
    flags: slice::Iter<'a, InputFlags>,
    lengths: Vec<usize>,
    tensor_flags: Vec<InputFlags>,
}

/// How many tensors a parameter takes.
#[derive(Clone, Copy, PartialEq)]
enum Count {
    One,
    AtMostOne,
    Any,
}

impl<'a> Signature<'a> {
    /// # Safety
    /// `setup`, and all that it leads to, is valid.
    pub(super) unsafe fn new(setup: &'a abi::Setup) -> Signature<'a> {
        // SAFETY: the caller vouches for the arrays.
        let args = unsafe { [array(setup.inputs, setup.input_count), array(setup.outputs, setup.output_count)] };
        // SAFETY: there are flags for each input, unless the pointer is null.
        let flags = unsafe { array(setup.input_flags, setup.input_count) }.iter();
        Signature { args: args.map(<[_]>::iter), flags, lengths: Vec::new(), tensor_flags: Vec::new() }
    }

    /// Fails unless the parameters of `F` are the schema's inputs and outputs. Gives the flags of each input tensor too.
    pub(super) fn check<S, P, F: Compute<S, P>>(mut self) -> Result<(Lengths, Box<[InputFlags]>)> {
        F::declare(&mut self)?;
        match self.args.iter_mut().find_map(Iterator::next) {
            Some(arg) => Err(mismatch(arg, "has no parameter")),
            None => Ok((Lengths(self.lengths.into()), self.tensor_flags.into())),
        }
    }

    fn claim<A: Arg>(&mut self, count: Count) -> Result<()> {
        let arg = self.args[A::SIDE].next().ok_or_else(|| {
            Error::internal(format!("compute takes more {} than the op has", ["inputs", "outputs"][A::SIDE]))
        })?;
        let mut flags = InputFlags::default();
        if A::SIDE == INPUTS {
            flags = self.flags.next().copied().unwrap_or_default();
            self.tensor_flags.extend(std::iter::repeat_n(flags, arg.count));
        }
        let is = |flag: InputFlags| flags.0 & flag.0 != 0;
        if count == Count::One && is(InputFlags::OPTIONAL) {
            return Err(mismatch(arg, "is optional, so its parameter has to be an Option"));
        }
        if (count == Count::One && arg.count != 1) || (count == Count::AtMostOne && arg.count > 1) {
            return Err(mismatch(arg, "is a list, so its parameter has to be a Vec"));
        }
        if count != Count::One {
            self.lengths.push(arg.count);
        }
        let (is_mut, is_strided) = (is(InputFlags::MUT), is(InputFlags::STRIDED));
        if A::ACCESS.is_some_and(|(changes, takes_strides)| changes != is_mut || (is_strided && !takes_strides)) {
            return Err(mismatch(
                arg,
                match (is_mut, is_strided) {
                    (false, false) => "is not mut, so its parameter has to be an Input",
                    (false, true) => "is strided and not mut, so its parameter has to be a Strided",
                    (true, false) => "is mut, so its parameter has to be an InputMut",
                    (true, true) => "is mut and strided, so its parameter has to be a StridedMut",
                },
            ));
        }
        // SAFETY: the argument has `count` types.
        let types = unsafe { array(arg.types, arg.count) };
        match A::DTYPE.and_then(|wanted| types.iter().find(|own| **own != wanted).zip(Some(wanted))) {
            Some((own, wanted)) => Err(mismatch(arg, &format!("is {own}, but its parameter takes {wanted}"))),
            None => Ok(()),
        }
    }
}

fn mismatch(arg: &abi::Arg, problem: &str) -> Error {
    // SAFETY: the argument comes from a valid setup.
    Error::internal(format!("compute does not fit the op: '{}' {problem}", unsafe { text(arg.name) }))
}

/// The length of each `Vec` and `Option` parameter.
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
        // SAFETY: the cursor passes each index once, and `Signature::claim` has checked its type and its flags.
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
        signature.claim::<A>(Count::Any)
    }

    fn take<'a>(_: &'a S, cursor: &mut Cursor<'a>) -> Result<Self::At<'a>> {
        (0..cursor.lengths.next().copied().unwrap_or(0)).map(|_| cursor.take::<A>()).collect()
    }
}

impl<S, A: Arg> Param<S> for Option<A> {
    type At<'a>
        = Option<A::At<'a>>
    where
        S: 'a;

    fn declare(signature: &mut Signature) -> Result<()> {
        signature.claim::<A>(Count::AtMostOne)
    }

    #[inline]
    fn take<'a>(_: &'a S, cursor: &mut Cursor<'a>) -> Result<Self::At<'a>> {
        (cursor.lengths.next() == Some(&1)).then(|| cursor.take::<A>()).transpose()
    }
}

/// Each row gives a parameter's type, the same for one call, the constants of its [`Arg`], and how it is made.
macro_rules! args {
    ($([$($T:ident)?] $type:ty, $at:ty: $side:expr, $dtype:expr, $access:expr, $new:path $(=> $then:expr)?;)*) => {$(
        impl<$($T: Element)?> Arg for $type {
            type At<'a> = $at;
            const SIDE: usize = $side;
            const DTYPE: Option<DType> = $dtype;
            const ACCESS: Option<(bool, bool)> = $access;

            #[inline]
            unsafe fn token<'a>(frame: &'a Frame<'a>, index: usize) -> Result<Self::At<'a>> {
                // SAFETY: the caller says that this is the only token, and that the flags allow its type.
                unsafe { $new(frame, index) }$(.and_then($then))?
            }
        }

        impl<S, $($T: Element)?> Param<S> for $type {
            type At<'a> = $at where S: 'a;

            fn declare(signature: &mut Signature) -> Result<()> {
                signature.claim::<Self>(Count::One)
            }

            #[inline]
            fn take<'a>(_: &'a S, cursor: &mut Cursor<'a>) -> Result<$at> {
                cursor.take::<Self>()
            }
        }
    )*};
}

args! {
    [T] Input<'_, T>, Input<'a, T>: INPUTS, Some(T::DTYPE), Some((false, false)), Input::new;
    [T] InputMut<'_, T>, InputMut<'a, T>: INPUTS, Some(T::DTYPE), Some((true, false)), AnyInput::new => AnyInput::typed_mut;
    [T] Strided<'_, T>, Strided<'a, T>: INPUTS, Some(T::DTYPE), Some((false, true)), AnyInput::new => AnyInput::strided;
    [T] StridedMut<'_, T>, StridedMut<'a, T>: INPUTS, Some(T::DTYPE), Some((true, true)), AnyInput::new => AnyInput::strided_mut;
    [] AnyInput<'_>, AnyInput<'a>: INPUTS, None, None, AnyInput::new;
    [] i64, i64: INPUTS, Some(DType::I64), Some((false, false)), AnyInput::new => |input| input.scalar();
    [] f64, f64: INPUTS, Some(DType::F64), Some((false, false)), AnyInput::new => |input| input.scalar();
    [] bool, bool: INPUTS, Some(DType::BOOL), Some((false, false)), AnyInput::new => |input| input.scalar();
    [T] Output<'_, T>, Output<'a, T>: OUTPUTS, Some(T::DTYPE), None, Output::new;
    [] AnyOutput<'_>, AnyOutput<'a>: OUTPUTS, None, None, AnyOutput::new;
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
