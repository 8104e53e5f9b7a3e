//! The attributes and types of one call, from its inputs, the attrs given and the defaults.

use std::ffi::{CString, c_void};

use super::registrar::Op;
use crate::abi::{self, AttrKind};
use crate::boundary::c_string;
use crate::spec::{ArgSpec, AttrSpec, Tokens};
use crate::{DType, Error, Result, TensorView, ensure};

/// The values of an attribute as the ABI has them, each with what it points to.
enum Values {
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Bools(Vec<bool>),
    Types(Vec<DType>),
    Strings(Vec<abi::Bytes>, Vec<Vec<u8>>),
    Shapes(Vec<abi::Shape>, #[expect(dead_code, reason = "it is only pointed to")] Vec<Vec<i64>>),
}

impl Values {
    fn parse(spec: &AttrSpec, tokens: &mut Tokens) -> Result<Values> {
        fn each<'a, T>(
            spec: &AttrSpec,
            tokens: &mut Tokens<'a>,
            item: fn(&mut Tokens<'a>) -> Result<T>,
        ) -> Result<Vec<T>> {
            if spec.is_list {
                tokens.expect("[").and_then(|()| tokens.list("]", item))
            } else {
                Ok(vec![item(tokens)?])
            }
        }
        Ok(match spec.kind {
            AttrKind::INT => Values::Ints(each(spec, tokens, Tokens::int)?),
            AttrKind::FLOAT => Values::Floats(each(spec, tokens, Tokens::float)?),
            AttrKind::BOOL => Values::Bools(each(spec, tokens, Tokens::boolean)?),
            AttrKind::TYPE => Values::Types(each(spec, tokens, Tokens::dtype)?),
            AttrKind::STRING | AttrKind::FUNCTION => {
                let strings = each(spec, tokens, Tokens::string)?;
                Values::Strings(strings.iter().map(|bytes| bytes[..].into()).collect(), strings)
            }
            AttrKind::SHAPE => {
                let (shapes, dims) = each(spec, tokens, Tokens::shape)?.iter().map(|shape| shape.to_abi()).unzip();
                Values::Shapes(shapes, dims)
            }
            kind => return Err(Error::unimplemented(format!("a {kind} attr needs the real host, opdock-host"))),
        })
    }

    fn as_abi(&self) -> (*const c_void, usize) {
        match self {
            Values::Ints(items) => (items.as_ptr().cast(), items.len()),
            Values::Floats(items) => (items.as_ptr().cast(), items.len()),
            Values::Bools(items) => (items.as_ptr().cast(), items.len()),
            Values::Types(items) => (items.as_ptr().cast(), items.len()),
            Values::Strings(items, _) => (items.as_ptr().cast(), items.len()),
            Values::Shapes(items, _) => (items.as_ptr().cast(), items.len()),
        }
    }

    fn is_allowed_by(&self, spec: &AttrSpec) -> bool {
        let minimum = spec.minimum.unwrap_or(i64::MIN);
        let are_allowed = match self {
            Values::Ints(items) => spec.is_list || items[0] >= minimum,
            Values::Types(items) => spec.types.is_empty() || items.iter().all(|item| spec.types.contains(item)),
            Values::Strings(_, items) => {
                spec.strings.is_empty() || items.iter().all(|item| spec.strings.contains(item))
            }
            _ => true,
        };
        are_allowed && (!spec.is_list || self.as_abi().1 as i64 >= minimum)
    }
}

struct Attr<'a> {
    text: &'a str,
    spec: AttrSpec<'a>,
    c_name: CString,
    value: Option<Values>,
    default: Option<Values>,
}

/// An input or an output, with the type of each of its tensors.
pub(super) type Arg = (CString, Vec<DType>);

/// An op with nothing left open.
pub(super) struct Signature<'a> {
    attrs: Vec<Attr<'a>>,
    pub(super) inputs: Vec<Arg>,
    pub(super) outputs: Vec<Arg>,
}

impl<'a> Signature<'a> {
    pub(super) fn resolve(op: &'a Op, inputs: &[&TensorView], given: &[&str]) -> Result<Signature<'a>> {
        let attr = |text: &'a String| {
            read(text, |tokens| {
                let spec = AttrSpec::parse(tokens)?;
                let default = tokens.eat("=").then(|| Values::parse(&spec, tokens)).transpose()?;
                Ok(Attr { text, c_name: c_string(spec.name)?, spec, value: None, default })
            })
        };
        let args =
            |specs: &'a [String]| specs.iter().map(|text| read(text, ArgSpec::parse)).collect::<Result<Vec<_>>>();
        let attrs = op.attrs.iter().map(attr).collect::<Result<_>>()?;
        let mut signature = Signature { attrs, inputs: Vec::new(), outputs: Vec::new() };
        given.iter().try_for_each(|text| read(text, |tokens| signature.assign(tokens)))?;

        let (input_args, given_types) = (args(&op.inputs)?, inputs.iter().map(|x| x.dtype()).collect::<Vec<_>>());
        signature.infer(&input_args, &given_types);
        let count: usize = input_args.iter().filter_map(|arg| signature.length(arg)).sum();
        ensure!(count == inputs.len(), "it takes the inputs ({}), but got {}", op.inputs.join(", "), inputs.len());
        for Attr { text, spec, value, default, .. } in &mut signature.attrs {
            *value = value.take().or(default.take());
            let value = value.as_ref().ok_or_else(|| Error::invalid_argument(format!("it needs the attr '{text}'")))?;
            ensure!(value.is_allowed_by(spec), "the attr '{text}' has a value that it does not allow");
        }
        signature.inputs = input_args.iter().map(|arg| signature.arg(arg)).collect::<Result<_>>()?;
        signature.outputs = args(&op.outputs)?.iter().map(|arg| signature.arg(arg)).collect::<Result<_>>()?;
        let wanted: Vec<_> = signature.inputs.iter().flat_map(|arg| arg.1.clone()).collect();
        ensure!(wanted == given_types, "its inputs have to be {wanted:?}, but they are {given_types:?}");
        Ok(signature)
    }

    /// The types in an attr.
    pub(super) fn types(&self, name: &str) -> Option<&[DType]> {
        if let Some(Values::Types(types)) = &self.attr(name)?.value { Some(types) } else { None }
    }

    /// The attributes, valid as long as `self`.
    pub(super) fn attrs(&self) -> Vec<abi::Attr> {
        let lower = |Attr { spec, c_name, value, .. }: &Attr| {
            let (values, count) = value.as_ref()?.as_abi();
            Some(abi::Attr { name: c_name.as_ptr(), kind: spec.kind, is_list: spec.is_list.into(), values, count })
        };
        self.attrs.iter().filter_map(lower).collect()
    }

    fn attr(&self, name: &str) -> Option<&Attr<'a>> {
        self.attrs.iter().find(|attr| attr.spec.name == name)
    }

    /// Reads `NAME = VALUE`.
    fn assign(&mut self, tokens: &mut Tokens) -> Result<()> {
        let name = tokens.name()?;
        let attr = self.attrs.iter_mut().find(|attr| attr.spec.name == name);
        let attr = attr.ok_or_else(|| Error::invalid_argument("the op has no such attr"))?;
        tokens.expect("=")?;
        attr.value = Some(Values::parse(&attr.spec, tokens)?);
        Ok(())
    }

    /// How many tensors an argument has, if that is known yet.
    fn length(&self, arg: &ArgSpec) -> Option<usize> {
        match (arg.number_attr, self.attr(arg.type_name)) {
            (Some(number), _) => match &self.attr(number)?.value {
                Some(Values::Ints(length)) => usize::try_from(*length.first()?).ok(),
                _ => None,
            },
            (None, Some(attr)) if attr.spec.is_list => Some(self.types(arg.type_name)?.len()),
            _ => Some(1),
        }
    }

    /// Sets the attrs that follow from the inputs. Lists of unknown length share the spare tensors equally.
    fn infer(&mut self, args: &[ArgSpec], mut types: &[DType]) {
        let known: Vec<_> = args.iter().map(|arg| self.length(arg)).collect();
        let spare = types.len().saturating_sub(known.iter().flatten().sum());
        let each = spare.checked_div(known.iter().filter(|len| len.is_none()).count()).unwrap_or(0);
        for (arg, len) in args.iter().zip(known) {
            let own = types.split_off(..len.unwrap_or(each)).unwrap_or_default();
            for Attr { spec, value, .. } in self.attrs.iter_mut().filter(|attr| attr.value.is_none()) {
                let is_type = spec.kind == AttrKind::TYPE && spec.name == arg.type_name;
                *value = match own {
                    _ if spec.kind == AttrKind::INT && arg.number_attr == Some(spec.name) => {
                        Some(Values::Ints(vec![own.len() as i64]))
                    }
                    _ if is_type && spec.is_list => Some(Values::Types(own.to_vec())),
                    [first, ..] if is_type => Some(Values::Types(vec![*first])),
                    _ => None,
                };
            }
        }
    }

    fn arg(&self, arg: &ArgSpec) -> Result<Arg> {
        let types =
            self.types(arg.type_name).map_or_else(|| arg.type_name.parse().map(|t| vec![t]), |t| Ok(t.to_vec()))?;
        let no_length = || Error::invalid_argument(format!("the list '{}' has no length", arg.name));
        let len = self.length(arg).ok_or_else(no_length)?;
        Ok((c_string(arg.name)?, types.into_iter().cycle().take(len).collect()))
    }
}

fn read<'t, T>(text: &'t str, parse: impl FnOnce(&mut Tokens<'t>) -> Result<T>) -> Result<T> {
    Tokens::parse_all(text, parse).map_err(|error| error.context(format_args!("'{text}'")))
}
