//! The attrs of one call as the ABI has them. The resolver that every host shares fills them in.

use std::ffi::{CString, c_void};

use super::registrar::Op;
use crate::abi::{self, AttrKind};
use crate::boundary::c_string;
use crate::spec::{ArgSchema, ArgSpec, Args, AttrSpec, CallAttrs, Implied, Tokens};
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

impl Attr<'_> {
    fn set(&mut self, value: Values) -> Result<()> {
        ensure!(value.is_allowed_by(&self.spec), "the attr '{}' has a value that it does not allow", self.text);
        self.value = Some(value);
        Ok(())
    }
}

/// An input or an output, with the type of each of its tensors.
pub(super) struct Arg {
    pub(super) name: CString,
    pub(super) flags: abi::InputFlags,
    pub(super) types: Vec<DType>,
}

/// An op with nothing left open.
pub(super) struct Signature<'a> {
    op: &'a str,
    attrs: Vec<Attr<'a>>,
    pub(super) inputs: Vec<Arg>,
    pub(super) outputs: Vec<Arg>,
}

impl<'a> Signature<'a> {
    pub(super) fn resolve(op: &'a Op, inputs: &[&TensorView], given: &[&str]) -> Result<Signature<'a>> {
        let in_op = |error: Error| error.context(format_args!("op {}", op.name));
        let attr = |text: &'a String| {
            read(text, |tokens| {
                let spec = AttrSpec::parse(tokens)?;
                let default = tokens.eat("=").then(|| Values::parse(&spec, tokens)).transpose()?;
                Ok(Attr { text, c_name: c_string(spec.name)?, spec, value: None, default })
            })
        };
        let attrs = op.attrs.iter().map(attr).collect::<Result<_>>().map_err(in_op)?;
        let mut signature = Signature { op: &op.name, attrs, inputs: Vec::new(), outputs: Vec::new() };
        given.iter().try_for_each(|text| read(text, |tokens| signature.assign(tokens))).map_err(in_op)?;

        let input_args = signature.args(&op.inputs, true).map_err(in_op)?;
        let output_args = signature.args(&op.outputs, false).map_err(in_op)?;
        let types: Vec<_> = inputs.iter().map(|input| input.dtype()).collect();
        let args = Args { op: &op.name, inputs: &input_args, results: &output_args };
        let [input_types, output_types] = args.resolve(&types, &mut signature)?;
        let arg = |(arg, types): (&ArgSchema, _)| Ok(Arg { name: c_string(&arg.name)?, flags: arg.flags(), types });
        signature.inputs = input_args.iter().zip(input_types).map(arg).collect::<Result<_>>()?;
        signature.outputs = output_args.iter().zip(output_types).map(arg).collect::<Result<_>>()?;
        Ok(signature)
    }

    /// The argument of each input tensor.
    pub(super) fn input_args(&self) -> impl Iterator<Item = &Arg> {
        self.inputs.iter().flat_map(|arg| arg.types.iter().map(move |_| arg))
    }

    /// The attributes, valid as long as `self`.
    pub(super) fn attrs(&self) -> Vec<abi::Attr> {
        let lower = |Attr { spec, c_name, value, .. }: &Attr| {
            let (values, count) = value.as_ref()?.as_abi();
            Some(abi::Attr { name: c_name.as_ptr(), kind: spec.kind, is_list: spec.is_list.into(), values, count })
        };
        self.attrs.iter().filter_map(lower).collect()
    }

    fn args(&self, specs: &[String], is_input: bool) -> Result<Vec<ArgSchema>> {
        let kind = |name: &str| self.attr(name).map(|attr| (attr.spec.kind, attr.spec.is_list));
        specs.iter().map(|text| read(text, |tokens| ArgSpec::parse(tokens)?.resolve(is_input, kind))).collect()
    }

    fn attr(&self, name: &str) -> Option<&Attr<'a>> {
        self.attrs.iter().find(|attr| attr.spec.name == name)
    }

    fn attr_mut(&mut self, name: &str) -> Result<&mut Attr<'a>> {
        let attr = self.attrs.iter_mut().find(|attr| attr.spec.name == name);
        attr.ok_or_else(|| Error::invalid_argument("the op has no such attr"))
    }

    /// Reads `NAME = VALUE`.
    fn assign(&mut self, tokens: &mut Tokens) -> Result<()> {
        let attr = self.attr_mut(tokens.name()?)?;
        tokens.expect("=")?;
        attr.set(Values::parse(&attr.spec, tokens)?)
    }
}

impl CallAttrs for Signature<'_> {
    fn length(&self, attr: &str) -> Option<usize> {
        match self.attr(attr)?.value.as_ref()? {
            Values::Ints(length) => Some(usize::try_from(*length.first()?).unwrap_or(usize::MAX)),
            types => Some(types.as_abi().1),
        }
    }

    fn least_length(&self, attr: &str) -> usize {
        self.attr(attr).and_then(|attr| attr.spec.minimum).map_or(1, |minimum| minimum.max(0) as usize)
    }

    fn types(&self, attr: &str) -> Vec<DType> {
        if let Some(Attr { value: Some(Values::Types(types)), .. }) = self.attr(attr) {
            types.clone()
        } else {
            Vec::new()
        }
    }

    fn unify(&mut self, name: &str, value: Implied) -> Result<()> {
        let attr = self.attr_mut(name)?;
        let value = match value {
            Implied::Length(len) => Values::Ints(vec![len as i64]),
            Implied::Type(dtype) => Values::Types(vec![dtype]),
            Implied::Types(types) => Values::Types(types.to_vec()),
        };
        if let (Some(Values::Types(known)), Values::Types(types)) = (&attr.value, &value) {
            ensure!(known == types, "it is {types:?}, but {name} is {known:?}");
        }
        attr.set(value)
    }

    fn fill_in_defaults(&mut self) -> Result<()> {
        for attr in self.attrs.iter_mut().filter(|attr| attr.value.is_none()) {
            let missing = || Error::invalid_argument(format!("op {} needs the attr '{}'", self.op, attr.text));
            attr.value = Some(attr.default.take().ok_or_else(missing)?);
        }
        Ok(())
    }
}

fn read<'t, T>(text: &'t str, parse: impl FnOnce(&mut Tokens<'t>) -> Result<T>) -> Result<T> {
    Tokens::parse_all(text, parse).map_err(|error| error.context(format_args!("'{text}'")))
}
