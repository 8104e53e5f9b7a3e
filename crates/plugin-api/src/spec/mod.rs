//! The grammar of the spec language and the resolver of calls, which the host and [`testing`](crate::testing) share.
//!
//! Public only for the host, and not part of the stable API.

mod args;
mod resolve;
mod tokens;
mod values;

pub use self::args::{ArgSchema, ArgSpec, ArgType, implicit_attrs, results};
pub use self::resolve::{Args, CallAttrs, Implied};
pub use self::tokens::{Tokens, is_name};
pub use self::values::unknown_field;
use crate::abi::AttrKind;
use crate::{DType, Result, ensure};

/// An attribute, up to its default: `n: int >= 1` or `T: {float, double}`.
pub struct AttrSpec<'a> {
    /// Its name.
    pub name: &'a str,
    /// The kind of its value, or of its items.
    pub kind: AttrKind,
    /// Whether it is a list.
    pub is_list: bool,
    /// The types that it may have. If empty, any.
    pub types: Vec<DType>,
    /// The strings that it may have. If empty, any.
    pub strings: Vec<Vec<u8>>,
    /// The least value of an int, or the least length of a list.
    pub minimum: Option<i64>,
}

impl<'a> AttrSpec<'a> {
    /// Reads one, and stops before the `=` of its default.
    pub fn parse(tokens: &mut Tokens<'a>) -> Result<AttrSpec<'a>> {
        let name = tokens.name()?;
        tokens.expect(":")?;
        let is_list = tokens.eat("list");
        if is_list {
            tokens.expect("(")?;
        }
        let (kind, types, strings) = item_type(tokens)?;
        if is_list {
            tokens.expect(")")?;
        }
        let minimum = tokens.eat(">=").then(|| tokens.int()).transpose()?;
        ensure!(minimum.is_none() || is_list || kind == AttrKind::INT, "only an int or a list can have a minimum");
        Ok(AttrSpec { name, kind, is_list, types, strings, minimum })
    }
}

/// A kind, with the types or the strings that are allowed.
fn item_type(tokens: &mut Tokens) -> Result<(AttrKind, Vec<DType>, Vec<Vec<u8>>)> {
    if !tokens.eat("{") {
        let kind =
            |word: &str| (1..=8).map(AttrKind).find(|kind| kind.to_string() == word).map(|kind| (kind, Vec::new()));
        let wanted = "int, float, bool, string, type, shape, tensor, func, list(...) or {...}";
        let (kind, types) =
            tokens.word(wanted, |word| kind(word).or_else(|| Some((AttrKind::TYPE, type_family(word)?))))?;
        return Ok((kind, types, Vec::new()));
    }
    ensure!(!tokens.is_at("}"), "the set of allowed values is empty");
    if tokens.is_at_string() {
        return Ok((AttrKind::STRING, Vec::new(), tokens.list("}", Tokens::string)?));
    }
    let types = tokens.list("}", |tokens| {
        let name = tokens.name()?;
        type_family(name).map_or_else(|| Ok(vec![name.parse()?]), Ok)
    })?;
    Ok((AttrKind::TYPE, types.concat(), Vec::new()))
}

fn type_family(name: &str) -> Option<Vec<DType>> {
    let left_out: &[DType] = match name {
        "numbertype" | "numerictype" => &[DType::BOOL],
        "realnumbertype" | "realnumerictype" => &[DType::BOOL, DType::COMPLEX64, DType::COMPLEX128],
        _ => return None,
    };
    Some(DType::all().filter(|dtype| dtype.is_plain() && !dtype.is_float8() && !left_out.contains(dtype)).collect())
}
