//! The parser of op declarations.

use opdock_plugin_api::abi::{MAX_RANK, OpFlags};
use opdock_plugin_api::ensure;
use opdock_plugin_api::spec::{ArgSpec, AttrSpec, Tokens, implicit_attrs, is_name, results};

use super::{ArgSchema, AttrSchema, AttrValue, Gradient, GradientInput, OpSchema, Rule, RuleKind, literal};
use crate::{Error, Result};

/// The most inputs, outputs and attributes that an op has together.
const MAX_SPECS: usize = 1024;
const KNOWN_FLAGS: u32 = OpFlags::STATEFUL.0 | OpFlags::DATA_DEPENDENT_SHAPE.0 | OpFlags::NOT_DIFFERENTIABLE.0;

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
    pub(crate) gradient: Option<RuleDeclaration>,
    pub(crate) tangent: Option<RuleDeclaration>,
    pub(crate) batch: Vec<String>,
}

/// A gradient or a tangent as a plugin states it.
#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct RuleDeclaration {
    pub(crate) op: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
}

impl Declaration {
    pub(crate) fn parse(&self, plugin: &str) -> Result<OpSchema> {
        self.parse_specs(plugin).map_err(|error| error.context(format_args!("op '{}'", self.name)))
    }

    fn parse_specs(&self, plugin: &str) -> Result<OpSchema> {
        check_op_name(&self.name)?;
        let count = self.inputs.len() + self.outputs.len() + self.attrs.len();
        ensure!(count <= MAX_SPECS, "it has more than {MAX_SPECS} inputs, outputs and attrs");
        let unknown = self.flags & !KNOWN_FLAGS;
        ensure!(unknown == 0, "it has the flags {unknown:#x}, which this host does not know; upgrade opdock");

        let attr_specs: Vec<_> = self.attrs.iter().cloned().chain(implicit_attrs(&self.inputs)).collect();
        let mut attrs = each("attr", &attr_specs, attr)?;
        let mut inputs = each("input", &self.inputs, |tokens| arg(tokens, true, &mut attrs))?;
        let outputs = each("output", &self.outputs, |tokens| arg(tokens, false, &mut attrs))?;
        self.batch(&mut inputs).map_err(|error| error.context("its batch rule"))?;
        let results = results(&inputs, &outputs);
        let args = inputs.iter().map(|arg| arg.name.clone()).chain(results.iter().map(ArgSchema::result_name));
        let mut names: Vec<_> = args.chain(attrs.iter().map(|attr| attr.name.clone())).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::invalid_argument(format!("the name '{}' is used twice", pair[0])));
        }
        let rule = |kind, declared: &Option<RuleDeclaration>| {
            let rule = declared.as_ref().map(|declared| self.rule(kind, declared, &inputs, &results));
            rule.transpose().map_err(|error| error.context(format_args!("its {kind}")))
        };
        let gradient = match rule(RuleKind::Gradient, &self.gradient)? {
            Some(Rule { name, inputs, outputs }) => Gradient::Op { name, inputs, outputs },
            None if self.has(OpFlags::NOT_DIFFERENTIABLE) => Gradient::NotDifferentiable,
            None => Gradient::Undeclared,
        };
        Ok(OpSchema {
            name: self.name.clone(),
            doc: self.doc.clone(),
            gradient,
            tangent: rule(RuleKind::Tangent, &self.tangent)?,
            inputs,
            outputs,
            results,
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

    fn rule(
        &self,
        kind: RuleKind,
        rule: &RuleDeclaration,
        inputs: &[ArgSchema],
        results: &[ArgSchema],
    ) -> Result<Rule> {
        ensure!(!self.has(OpFlags::NOT_DIFFERENTIABLE), "the op also says that it is not differentiable");
        let (targets, noun) = if kind == RuleKind::Gradient { (inputs, "input") } else { (results, "output") };
        ensure!(
            !rule.outputs.is_empty(),
            "it declares no outputs; for each output of {}, name the {noun} of {} whose {kind} that is",
            rule.op,
            self.name
        );
        let sources = each("input", &rule.inputs, |tokens| {
            let name = tokens.name()?;
            if !tokens.eat("(") {
                let input = position(inputs, name).map(GradientInput::Input);
                let found = input.or(position(results, name).map(GradientInput::Output));
                return found.ok_or_else(|| Error::invalid_argument("the op has no such input or output"));
            }
            let source = match (name, kind) {
                ("grad", RuleKind::Gradient) => {
                    GradientInput::OutputGradient(tokens.word("the name of an output", |name| position(results, name))?)
                }
                ("tangent", RuleKind::Tangent) => {
                    GradientInput::InputTangent(tokens.word("the name of an input", |name| position(inputs, name))?)
                }
                ("changed", _) => GradientInput::Output(tokens.word("the name of a mut input", |name| {
                    position(results, name).filter(|index| results[*index].is_mut)
                })?),
                _ => return Err(Error::invalid_argument(format!("a {kind} cannot take {name}(...)"))),
            };
            tokens.expect(")").map(|()| source)
        })?;
        let mut seen = Vec::new();
        let outputs = each("output", &rule.outputs, |tokens| {
            let target = tokens.word(&format!("the name of an {noun}"), |name| position(targets, name))?;
            ensure!(!seen.contains(&target), "that {noun} is differentiated twice");
            Ok(*seen.push_mut(target))
        })?;
        let has_tangent = sources.iter().any(|source| matches!(source, GradientInput::InputTangent(_)));
        ensure!(kind == RuleKind::Gradient || has_tangent, "it takes no tangent(NAME)");
        Ok(Rule { name: rule.op.clone(), inputs: sources, outputs })
    }

    fn batch(&self, inputs: &mut [ArgSchema]) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        ensure!(!self.has(OpFlags::STATEFUL), "the op is stateful, so its items are not independent");
        ensure!(
            !self.has(OpFlags::DATA_DEPENDENT_SHAPE),
            "the op's shapes depend on the data, so items may differ in size"
        );
        each("input", &self.batch, |tokens| {
            let index = tokens.word("the name of an input", |name| position(inputs, name))?;
            tokens.expect(":")?;
            let rank = tokens.word("a rank", |word| word.parse().ok().filter(|rank| *rank <= MAX_RANK))?;
            ensure!(!inputs[index].is_scalar, "a scalar has no axes");
            ensure!(inputs[index].item_rank.replace(rank).is_none(), "that input is named twice");
            Ok(())
        })?;
        match inputs.iter().find(|input| input.is_mut && input.item_rank.is_none()) {
            Some(input) => {
                Err(Error::invalid_argument(format!("it leaves out '{}', which every item would change", input.name)))
            }
            None => Ok(()),
        }
    }
}

fn position(args: &[ArgSchema], name: &str) -> Option<usize> {
    args.iter().position(|arg| arg.name == name)
}

pub(crate) fn check_namespace(name: &str) -> Result<()> {
    ensure!(
        is_name(name) && !name.contains(char::is_uppercase),
        "'{}' is not a namespace: use a lower-case letter, then those, digits or '_'",
        name.escape_debug()
    );
    // PyTorch and ONNX have the ops without a namespace under this name.
    ensure!(name != "opdock", "the namespace 'opdock' is reserved");
    Ok(())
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
fn arg(tokens: &mut Tokens, is_input: bool, attrs: &mut [AttrSchema]) -> Result<ArgSchema> {
    let kind = |name: &str| attrs.iter().find(|attr| attr.name == name).map(|attr| (attr.kind, attr.is_list));
    let arg = ArgSpec::parse(tokens)?.resolve(is_input, kind)?;
    if let Some(length) = attrs.iter_mut().find(|attr| Some(&*attr.name) == arg.length_attr()) {
        let minimum = *length.minimum.get_or_insert(1);
        ensure!(length.is_list || minimum >= 0, "'{}' is a length, so its minimum cannot be negative", length.name);
    }
    Ok(arg)
}

#[cfg(test)]
mod tests;
