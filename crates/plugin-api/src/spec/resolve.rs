//! Works out which tensors of a call belong to which argument, and which attrs follow from them.

use super::{ArgSchema, ArgType};
use crate::{DType, Error, Result, ensure};

/// The most tensors in one list.
const MAX_LIST: usize = 1 << 20;

/// The value that an attr has to have, given the inputs.
#[derive(Clone, Copy)]
pub enum Implied<'a> {
    /// That of an `int` attr.
    Length(usize),
    /// That of a `type` attr.
    Type(DType),
    /// That of a `list(type)` attr.
    Types(&'a [DType]),
}

/// Keeps the attrs of a call, in whichever form a host has them.
pub trait CallAttrs {
    /// The value of an `int` attr or the length of a list, if the attr has a value yet.
    fn length(&self, attr: &str) -> Option<usize>;

    /// The least that [`length`](Self::length) may be.
    fn least_length(&self, attr: &str) -> usize;

    /// The types in an attr that has a value.
    fn types(&self, attr: &str) -> Vec<DType>;

    /// Sets an attr, or checks it if it has a value.
    fn unify(&mut self, attr: &str, value: Implied) -> Result<()>;

    /// Gives each attr that has no value its default, or fails.
    fn fill_in_defaults(&mut self) -> Result<()>;
}

/// The arguments of an op.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    /// The op's name.
    pub op: &'a str,
    /// Its inputs.
    pub inputs: &'a [ArgSchema],
    /// Its `mut` inputs and its outputs.
    pub results: &'a [ArgSchema],
}

impl Args<'_> {
    /// Completes `attrs` for input tensors of these types, and gives the types of each input and of each result.
    pub fn resolve(self, mut types: &[DType], attrs: &mut impl CallAttrs) -> Result<[Vec<Vec<DType>>; 2]> {
        for (arg, len) in self.inputs.iter().zip(self.input_lengths(types.len(), attrs)?) {
            self.check_length(arg, len, attrs)?;
            infer(arg, types.split_off(..len).unwrap_or_default(), attrs)
                .map_err(|error| error.context(format_args!("input '{}' of op {}", arg.name, self.op)))?;
        }
        self.complete(attrs)
    }

    /// [`resolve`](Self::resolve) for a call whose inputs are known only through `attrs`.
    pub fn complete(self, attrs: &mut impl CallAttrs) -> Result<[Vec<Vec<DType>>; 2]> {
        attrs.fill_in_defaults()?;
        let types = |args: &[ArgSchema]| args.iter().map(|arg| self.types(arg, attrs)).collect::<Result<_>>();
        Ok([types(self.inputs)?, types(self.results)?])
    }

    /// Refuses a number of tensors for an input. The minimum is an attr's, but a caller thinks of the input.
    pub fn check_length(self, arg: &ArgSchema, len: usize, attrs: &impl CallAttrs) -> Result<()> {
        let (Args { op, .. }, name) = (self, &arg.name);
        let least = arg.length_attr().map_or(1, |attr| attrs.least_length(attr));
        let plural = if least == 1 { "" } else { "s" };
        ensure!(
            len >= least,
            "input '{name}' of op {op} takes at least {least} tensor{plural}, but got {len}; the inputs are ({})",
            self.list()
        );
        ensure!(len <= 1 || arg.is_list(), "input '{name}' of op {op} takes one tensor, but got {len}");
        Ok(())
    }

    fn list(self) -> String {
        let specs: Vec<_> = self.inputs.iter().map(ArgSchema::to_string).collect();
        if specs.is_empty() { "none".into() } else { specs.join(", ") }
    }

    /// How many tensors an argument has, if that is known yet.
    fn length(self, arg: &ArgSchema, attrs: &impl CallAttrs) -> Result<Option<usize>> {
        let len = arg.length_attr().map_or(Some(1), |attr| attrs.length(attr));
        ensure!(len <= Some(MAX_LIST), "'{}' of op {} would have more than {MAX_LIST} tensors", arg.name, self.op);
        Ok(len)
    }

    /// Shares `count` tensors out among the inputs. Those of unknown length are either all optional, and are then filled
    /// from the first on, or lists that all have the same attr.
    fn input_lengths(self, count: usize, attrs: &impl CallAttrs) -> Result<Vec<usize>> {
        let known = self.inputs.iter().map(|arg| self.length(arg, attrs)).collect::<Result<Vec<_>>>()?;
        let open: Vec<_> = self.inputs.iter().zip(&known).filter(|(_, len)| len.is_none()).map(|pair| pair.0).collect();
        let are_optional = open.iter().all(|arg| arg.is_optional);
        let open_attrs: Vec<_> = open.iter().filter_map(|arg| arg.length_attr()).collect();
        if let Some(other) = open_attrs.iter().find(|attr| !are_optional && **attr != open_attrs[0]) {
            let (op, first) = (self.op, open_attrs[0]);
            return Err(Error::invalid_argument(format!(
                "op {op} has several lists, so give attr '{first}' or '{other}'"
            )));
        }
        let spare = count.saturating_sub(known.iter().flatten().sum());
        let mut shares = (0..).map(|index| if are_optional { usize::from(index < spare) } else { spare / open.len() });
        let lengths: Vec<_> = known.into_iter().filter_map(|len| len.or_else(|| shares.next())).collect();
        let verb = if count == 1 { "was" } else { "were" };
        let fits = lengths.iter().sum::<usize>() == count;
        ensure!(fits, "op {} takes the inputs ({}), but {count} {verb} given", self.op, self.list());
        Ok(lengths)
    }

    /// The type of each of an argument's tensors, once all attrs have values.
    fn types(self, arg: &ArgSchema, attrs: &impl CallAttrs) -> Result<Vec<DType>> {
        let len = self.length(arg, attrs)?.unwrap_or(0);
        Ok(match &arg.dtype {
            ArgType::Fixed(dtype) => vec![*dtype; len],
            ArgType::Attr(attr) => attrs.types(attr).repeat(len),
            ArgType::ListAttr(attr) => attrs.types(attr),
        })
    }
}

fn infer(arg: &ArgSchema, types: &[DType], attrs: &mut impl CallAttrs) -> Result<()> {
    if let Some(number) = &arg.number_attr {
        attrs.unify(number, Implied::Length(types.len()))?;
    }
    types.iter().try_for_each(|dtype| arg.check_type(*dtype))?;
    match &arg.dtype {
        ArgType::ListAttr(attr) => attrs.unify(attr, Implied::Types(types)),
        ArgType::Attr(attr) => types.iter().try_for_each(|dtype| attrs.unify(attr, Implied::Type(*dtype))),
        ArgType::Fixed(fixed) => types.iter().try_for_each(|dtype| {
            ensure!(dtype == fixed, "it is {dtype}, but has to be {fixed}");
            Ok(())
        }),
    }
}
