//! The inputs and outputs of an op.

use std::fmt;

use super::Tokens;
use crate::abi::{AttrKind, InputFlags};
use crate::{DType, Error, Result, ensure};

/// The words that may come before the type of an input, in their order.
const WORDS: [(&str, InputFlags); 4] = [
    ("optional", InputFlags::OPTIONAL),
    ("mut", InputFlags::MUT),
    ("strided", InputFlags::STRIDED),
    ("scalar", InputFlags::SCALAR),
];

/// An input or an output as it is written: `x: T`, `items: N * float` or `key: optional mut T`.
pub struct ArgSpec<'a> {
    /// Its name.
    pub name: &'a str,
    /// The words before its type.
    pub flags: InputFlags,
    /// The `N` of `N * T`.
    pub number_attr: Option<&'a str>,
    /// The name of an element type or of a type attr.
    pub type_name: &'a str,
}

impl<'a> ArgSpec<'a> {
    /// Reads one.
    pub fn parse(tokens: &mut Tokens<'a>) -> Result<ArgSpec<'a>> {
        let name = tokens.name()?;
        ensure!(!name.contains(char::is_uppercase), "its name has to be in lower case");
        tokens.expect(":")?;
        let flags = InputFlags(WORDS.iter().filter(|row| tokens.eat_adjective(row.0)).map(|row| row.1.0).sum());
        let is_misplaced = WORDS.iter().any(|row| tokens.eat_adjective(row.0));
        ensure!(!is_misplaced, "the words before the type go once each, in the order optional, mut, strided, scalar");
        let first = tokens.name()?;
        ensure!(first != "Ref" || !tokens.is_at("("), "Ref types are not supported; use a resource");
        let (number_attr, type_name) = if tokens.eat("*") { (Some(first), tokens.name()?) } else { (None, first) };
        Ok(ArgSpec { name, flags, number_attr, type_name })
    }

    /// Looks its names up. `attr` gives the kind of one of the op's attrs, and whether that is a list.
    pub fn resolve(&self, is_input: bool, attr: impl Fn(&str) -> Option<(AttrKind, bool)>) -> Result<ArgSchema> {
        let &ArgSpec { name, flags, number_attr, type_name } = self;
        ensure!(is_input || flags.0 == 0, "only an input can be optional, mut, strided or scalar");
        if let Some(length) = number_attr {
            ensure!(attr(length) == Some((AttrKind::INT, false)), "'{length}' is not an int attr");
        }
        let dtype = match attr(type_name) {
            Some((AttrKind::TYPE, false)) => ArgType::Attr(type_name.into()),
            Some((AttrKind::TYPE, true)) if number_attr.is_none() => ArgType::ListAttr(type_name.into()),
            _ => ArgType::Fixed(type_name.parse().map_err(|_| {
                Error::invalid_argument(format!("'{type_name}' is neither an element type nor a type attr of the op"))
            })?),
        };
        let is_list = number_attr.is_some() || matches!(dtype, ArgType::ListAttr(_));
        let mut arg = ArgSchema::new(name, dtype, flags);
        arg.number_attr = if arg.is_optional { Some(presence_attr(name)) } else { number_attr.map(Into::into) };
        ensure!(!(arg.is_optional && is_list), "a list cannot be optional; let it be empty, as with 'N: int >= 0'");
        if arg.is_scalar {
            let is_number = matches!(arg.dtype, ArgType::Fixed(DType::I64 | DType::F64 | DType::BOOL));
            ensure!(is_number && !is_list, "a scalar is one int64, double or bool");
            ensure!(!arg.is_mut && !arg.is_strided, "a scalar cannot be mut or strided");
        }
        if let ArgType::Fixed(dtype) = arg.dtype {
            arg.check_type(dtype)?;
        }
        Ok(arg)
    }
}

/// The attr that is 1 if an optional input is present, and else 0.
fn presence_attr(input: &str) -> String {
    format!("N_{input}")
}

/// The specs of the attrs that an op with these inputs has without declaring them.
pub fn implicit_attrs(inputs: &[String]) -> impl Iterator<Item = String> {
    let args = inputs.iter().filter_map(|spec| Tokens::parse_all(spec, ArgSpec::parse).ok());
    args.filter(|arg| arg.flags.0 & InputFlags::OPTIONAL.0 != 0)
        .map(|arg| format!("{}: int >= 0", presence_attr(arg.name)))
}

/// What a call gives: the `mut` inputs, and then the outputs.
pub fn results(inputs: &[ArgSchema], outputs: &[ArgSchema]) -> Vec<ArgSchema> {
    inputs.iter().filter(|input| input.is_mut).chain(outputs).cloned().collect()
}

/// An input or an output. It prints as its spec.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArgSchema {
    /// Its name.
    pub name: String,
    /// Where its element type comes from.
    pub dtype: ArgType,
    /// The `N` of `N * T`. An optional input such as `bias` has the attr `N_bias` here, which is 0 or 1.
    pub number_attr: Option<String>,
    /// Whether it may be absent.
    pub is_optional: bool,
    /// Whether the kernel may change it.
    pub is_mut: bool,
    /// Whether the kernel takes it in any layout.
    pub is_strided: bool,
    /// Whether it is one number in host memory.
    pub is_scalar: bool,
    /// How many trailing axes are one item, if the op's batch rule names it.
    pub item_rank: Option<usize>,
}

/// Where the element type of an input or output comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgType {
    /// The schema states it.
    Fixed(DType),
    /// This `type` attr has it.
    Attr(String),
    /// This `list(type)` attr has one for each tensor.
    ListAttr(String),
}

impl ArgSchema {
    #[doc(hidden)]
    pub fn new(name: &str, dtype: ArgType, flags: InputFlags) -> ArgSchema {
        let [is_optional, is_mut, is_strided, is_scalar] = WORDS.map(|row| flags.0 & row.1.0 != 0);
        let (number_attr, item_rank) = (None, None);
        ArgSchema { name: name.into(), dtype, number_attr, is_optional, is_mut, is_strided, is_scalar, item_rank }
    }

    #[doc(hidden)]
    pub fn flags(&self) -> InputFlags {
        InputFlags(self.words().map(|row| row.1.0).sum())
    }

    fn words(&self) -> impl Iterator<Item = (&'static str, InputFlags)> {
        let has = [self.is_optional, self.is_mut, self.is_strided, self.is_scalar];
        WORDS.into_iter().zip(has).filter_map(|(row, has)| has.then_some(row))
    }

    /// Whether it stands for any number of tensors.
    #[inline]
    pub fn is_list(&self) -> bool {
        self.length_attr().is_some() && !self.is_optional
    }

    /// The attribute that decides how many tensors it has, if it is a list or optional.
    #[inline]
    pub fn length_attr(&self) -> Option<&str> {
        if let ArgType::ListAttr(attr) = &self.dtype { Some(attr) } else { self.number_attr.as_deref() }
    }

    /// Its name as a result, in a format where no output may have the name of an input: `cache_out` for a `mut` input.
    pub fn result_name(&self) -> String {
        if self.is_mut { format!("{}_out", self.name) } else { self.name.clone() }
    }

    pub(super) fn check_type(&self, dtype: DType) -> Result<()> {
        ensure!(dtype.is_plain() || !(self.is_mut || self.is_strided), "a {dtype} tensor cannot be mut or strided");
        Ok(())
    }
}

impl fmt::Display for ArgSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        self.words().try_for_each(|(word, _)| write!(f, "{word} "))?;
        self.number_attr.iter().filter(|_| !self.is_optional).try_for_each(|number| write!(f, "{number} * "))?;
        match &self.dtype {
            ArgType::Fixed(dtype) => write!(f, "{dtype}"),
            ArgType::Attr(attr) | ArgType::ListAttr(attr) => f.write_str(attr),
        }
    }
}
