//! The parser of op declarations.

use opdock_plugin_api::abi::OpFlags;
use opdock_plugin_api::ensure;
use opdock_plugin_api::spec::{ArgSpec, AttrSpec, Tokens, is_name};

use super::{ArgSchema, ArgType, AttrKind, AttrSchema, AttrValue, Gradient, GradientInput, OpSchema, literal};
use crate::{Error, Result};

/// The most inputs, outputs and attributes that an op has together.
const MAX_SPECS: usize = 1024;

/// An op as a plugin states it.
#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Declaration {
    pub(crate) name: String,
    pub(crate) doc: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
    pub(crate) attrs: Vec<String>,
    /// The bits of [`OpFlags`].
    pub(crate) flags: u32,
    pub(crate) gradient_op: Option<String>,
    pub(crate) gradient_inputs: Vec<String>,
    pub(crate) gradient_outputs: Vec<String>,
}

impl Declaration {
    pub(crate) fn parse(&self, plugin: &str) -> Result<OpSchema> {
        self.parse_specs(plugin).map_err(|error| error.context(format_args!("op '{}'", self.name)))
    }

    fn parse_specs(&self, plugin: &str) -> Result<OpSchema> {
        check_op_name(&self.name)?;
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
            has_shape_function: false,
            has_data_dependent_shape: self.has(OpFlags::DATA_DEPENDENT_SHAPE),
            plugin: plugin.into(),
        })
    }

    fn has(&self, flag: OpFlags) -> bool {
        self.flags & flag.0 != 0
    }

    fn gradient(&self, inputs: &[ArgSchema], outputs: &[ArgSchema]) -> Result<Gradient> {
        let is_differentiable = !self.has(OpFlags::NOT_DIFFERENTIABLE);
        let Some(name) = self.gradient_op.clone() else {
            return Ok(if is_differentiable { Gradient::Undeclared } else { Gradient::NotDifferentiable });
        };
        ensure!(is_differentiable, "the op also says that it is not differentiable");
        ensure!(
            !self.gradient_outputs.is_empty(),
            "it declares no outputs; for each output of {name}, name the input of {} whose gradient that is",
            self.name
        );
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

pub(crate) fn check_op_name(name: &str) -> Result<()> {
    let name = name.strip_prefix('_').unwrap_or(name);
    ensure!(is_name(name) && name.starts_with(char::is_uppercase), "its name has to be in CamelCase, like RmsNorm");
    Ok(())
}

fn each<T>(what: &str, specs: &[String], mut parse: impl FnMut(&mut Tokens) -> Result<T>) -> Result<Vec<T>> {
    let one = |spec: &String| {
        Tokens::parse_all(spec, &mut parse).map_err(|error| error.context(format_args!("{what} '{spec}'")))
    };
    specs.iter().map(one).collect()
}

fn attr(tokens: &mut Tokens) -> Result<AttrSchema> {
    let AttrSpec { name, kind, is_list, types, strings, minimum } = AttrSpec::parse(tokens)?;
    let allowed = types.into_iter().map(AttrValue::Type).chain(strings.into_iter().map(AttrValue::String)).collect();
    let mut attr = AttrSchema { name: name.into(), kind, is_list, allowed, minimum, default: None };
    if tokens.eat("=") {
        attr.default = Some(attr.check(literal::value(&attr, tokens)?)?);
    }
    Ok(attr)
}

/// An attribute that gives the length of a list gets a minimum of 1 unless it has one, as in TensorFlow.
fn arg(tokens: &mut Tokens, attrs: &mut [AttrSchema]) -> Result<ArgSchema> {
    let ArgSpec { name, number_attr, type_name } = ArgSpec::parse(tokens)?;
    if let Some(length) = number_attr {
        let number = attrs.iter_mut().find(|attr| attr.name == length && attr.kind == AttrKind::INT && !attr.is_list);
        let number = number.ok_or_else(|| Error::invalid_argument(format!("'{length}' is not an int attr")))?;
        ensure!(*number.minimum.get_or_insert(1) >= 0, "'{length}' is a length, so its minimum cannot be negative");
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
    Ok(ArgSchema { name: name.into(), dtype, number_attr: number_attr.map(Into::into) })
}

#[cfg(test)]
mod tests;
