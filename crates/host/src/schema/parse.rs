//! The parser of op declarations.

use opdock_plugin_api::abi::OpFlags;
use opdock_plugin_api::ensure;

use super::tokens::{Tokens, is_name};
use super::{ArgSchema, ArgType, AttrKind, AttrSchema, AttrValue, Gradient, GradientInput, OpSchema, literal};
use crate::{DType, Error, Result};

/// The most inputs, outputs and attributes that an op has together.
const MAX_SPECS: usize = 1024;

/// An op as a plugin states it.
#[derive(Default)]
pub(crate) struct Declaration {
    pub(crate) name: String,
    pub(crate) doc: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
    pub(crate) attrs: Vec<String>,
    pub(crate) flags: OpFlags,
    pub(crate) gradient_op: Option<String>,
    pub(crate) gradient_inputs: Vec<String>,
    pub(crate) gradient_outputs: Vec<String>,
}

impl Declaration {
    pub(crate) fn parse(&self, plugin: &str) -> Result<OpSchema> {
        self.parse_specs(plugin).map_err(|error| error.context(format_args!("op '{}'", self.name)))
    }

    fn parse_specs(&self, plugin: &str) -> Result<OpSchema> {
        let name = self.name.strip_prefix('_').unwrap_or(&self.name);
        ensure!(is_name(name) && name.starts_with(char::is_uppercase), "its name has to be in CamelCase, like RmsNorm");
        let count = self.inputs.len() + self.outputs.len() + self.attrs.len();
        ensure!(count <= MAX_SPECS, "it has more than {MAX_SPECS} inputs, outputs and attrs");

        let mut attrs = each("attr", &self.attrs, attr)?;
        let inputs = each("input", &self.inputs, |tokens| arg(tokens, &mut attrs))?;
        let outputs = each("output", &self.outputs, |tokens| arg(tokens, &mut attrs))?;
        let args = inputs.iter().chain(&outputs).map(|arg| &arg.name);
        let mut names: Vec<_> = args.chain(attrs.iter().map(|attr| &attr.name)).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::invalid_argument(format!("the name '{}' is used twice", pair[0])));
        }
        Ok(OpSchema {
            name: self.name.clone(),
            doc: self.doc.clone(),
            gradient: self.gradient(&inputs, &outputs).map_err(|error| error.context("its gradient"))?,
            inputs,
            outputs,
            attrs,
            is_stateful: self.has(OpFlags::STATEFUL),
            has_data_dependent_shape: self.has(OpFlags::DATA_DEPENDENT_SHAPE),
            plugin: plugin.into(),
        })
    }

    fn has(&self, flag: OpFlags) -> bool {
        self.flags.0 & flag.0 != 0
    }

    fn gradient(&self, inputs: &[ArgSchema], outputs: &[ArgSchema]) -> Result<Gradient> {
        let is_differentiable = !self.has(OpFlags::NOT_DIFFERENTIABLE);
        let Some(name) = self.gradient_op.clone() else {
            return Ok(if is_differentiable { Gradient::Undeclared } else { Gradient::NotDifferentiable });
        };
        ensure!(is_differentiable, "the op also says that it is not differentiable");
        ensure!(!self.gradient_outputs.is_empty(), "it differentiates no input");
        let index = |args: &[ArgSchema], name: &str| args.iter().position(|arg| arg.name == name);
        let gradient_inputs = each("input", &self.gradient_inputs, |tokens| {
            let name = tokens.name()?;
            if name == "grad" && tokens.eat("(") {
                let output = tokens.word("the name of an output", |name| index(outputs, name))?;
                return tokens.expect(")").map(|()| GradientInput::OutputGradient(output));
            }
            let found =
                index(inputs, name).map(GradientInput::Input).or(index(outputs, name).map(GradientInput::Output));
            found.ok_or_else(|| Error::invalid_argument("the op has no such input or output"))
        })?;
        let mut seen = Vec::new();
        let gradient_outputs = each("output", &self.gradient_outputs, |tokens| {
            let input = tokens.word("the name of an input", |name| index(inputs, name))?;
            ensure!(!seen.contains(&input), "that input is differentiated twice");
            Ok(*seen.push_mut(input))
        })?;
        Ok(Gradient::Op { name, inputs: gradient_inputs, outputs: gradient_outputs })
    }
}

fn each<T>(what: &str, specs: &[String], mut parse: impl FnMut(&mut Tokens) -> Result<T>) -> Result<Vec<T>> {
    let one = |spec: &String| {
        Tokens::parse_all(spec, &mut parse).map_err(|error| error.context(format_args!("{what} '{spec}'")))
    };
    specs.iter().map(one).collect()
}

fn attr(tokens: &mut Tokens) -> Result<AttrSchema> {
    let name = tokens.name()?.into();
    tokens.expect(":")?;
    let is_list = tokens.eat("list");
    if is_list {
        tokens.expect("(")?;
    }
    let (kind, allowed) = attr_type(tokens)?;
    if is_list {
        tokens.expect(")")?;
    }
    let minimum = tokens.eat(">=").then(|| tokens.int()).transpose()?;
    ensure!(minimum.is_none() || is_list || kind == AttrKind::INT, "only an int or a list can have a minimum");
    let mut attr = AttrSchema { name, kind, is_list, allowed, minimum, default: None };
    if tokens.eat("=") {
        attr.default = Some(attr.check(literal::value(&attr, tokens)?)?);
    }
    Ok(attr)
}

fn attr_type(tokens: &mut Tokens) -> Result<(AttrKind, Vec<AttrValue>)> {
    if !tokens.eat("{") {
        let kind =
            |word: &str| (1..=8).map(AttrKind).find(|kind| kind.to_string() == word).map(|kind| (kind, Vec::new()));
        let wanted = "int, float, bool, string, type, shape, tensor, func, list(...) or {...}";
        return tokens.word(wanted, |word| kind(word).or_else(|| Some((AttrKind::TYPE, type_family(word)?))));
    }
    ensure!(!tokens.is_at("}"), "the set of allowed values is empty");
    if tokens.is_at_string() {
        return Ok((AttrKind::STRING, tokens.list("}", |tokens| tokens.string().map(AttrValue::String))?));
    }
    let types = tokens.list("}", |tokens| {
        let name = tokens.name()?;
        type_family(name).map_or_else(|| Ok(vec![AttrValue::Type(name.parse()?)]), Ok)
    })?;
    Ok((AttrKind::TYPE, types.concat()))
}

fn type_family(name: &str) -> Option<Vec<AttrValue>> {
    let left_out: &[DType] = match name {
        "numbertype" | "numerictype" => &[DType::BOOL],
        "realnumbertype" | "realnumerictype" => &[DType::BOOL, DType::COMPLEX64, DType::COMPLEX128],
        _ => return None,
    };
    Some(DType::all().filter(|dtype| dtype.is_plain() && !left_out.contains(dtype)).map(AttrValue::Type).collect())
}

/// An attribute that gives the length of a list gets a minimum of 1 unless it has one, as in TensorFlow.
fn arg(tokens: &mut Tokens, attrs: &mut [AttrSchema]) -> Result<ArgSchema> {
    let name = tokens.name()?;
    ensure!(!name.contains(char::is_uppercase), "its name has to be in lower case");
    tokens.expect(":")?;
    let mut type_name = tokens.name()?;
    ensure!(type_name != "Ref" || !tokens.is_at("("), "Ref types are not supported; use a resource");
    let mut number_attr = None;
    if tokens.eat("*") {
        let number =
            attrs.iter_mut().find(|attr| attr.name == type_name && attr.kind == AttrKind::INT && !attr.is_list);
        let number = number.ok_or_else(|| Error::invalid_argument(format!("'{type_name}' is not an int attr")))?;
        ensure!(*number.minimum.get_or_insert(1) >= 0, "'{type_name}' is a length, so its minimum cannot be negative");
        number_attr = Some(type_name.into());
        type_name = tokens.name()?;
    }
    let dtype = match attrs.iter_mut().find(|attr| attr.name == type_name) {
        Some(attr) if attr.kind == AttrKind::TYPE && !attr.is_list => ArgType::Attr(type_name.into()),
        Some(attr) if attr.kind == AttrKind::TYPE && number_attr.is_none() => {
            attr.minimum.get_or_insert(1);
            ArgType::ListAttr(type_name.into())
        }
        _ => ArgType::Fixed(type_name.parse().map_err(|_| {
            Error::invalid_argument(format!("'{type_name}' is neither an element type nor a type attr of the op"))
        })?),
    };
    Ok(ArgSchema { name: name.into(), dtype, number_attr })
}

#[cfg(test)]
mod tests;
