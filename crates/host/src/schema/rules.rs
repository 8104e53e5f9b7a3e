//! The gradients and tangents that ops declare, and how one is applied to a call.

use std::fmt;
use std::sync::Arc;

use opdock_plugin_api::ensure;

use super::{ArgSchema, OpSchema, Signature, type_attr};
use crate::{DType, Error, Host, Result};

/// How an op is differentiated.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gradient {
    /// The op does not say.
    Undeclared,
    /// No gradient flows through it.
    NotDifferentiable,
    /// Another op computes it, and receives this op's attributes of the same names.
    Op {
        /// The name of that op.
        name: String,
        /// What each of its inputs is.
        inputs: Vec<GradientInput>,
        /// For each of its outputs, the index of the input that it differentiates.
        outputs: Vec<usize>,
    },
}

/// An input of a gradient or tangent op, by its index in the inputs or the [`results`](OpSchema::results) of the
/// forward op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GradientInput {
    /// An input of the forward op, as it was before the call.
    Input(usize),
    /// A result of the forward op.
    Output(usize),
    /// The gradient of a result, or zeros if there is none.
    OutputGradient(usize),
    /// The tangent of an input, or zeros if there is none.
    InputTangent(usize),
}

/// Another op that computes a derivative, and receives the forward op's attributes of the same names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// The name of that op.
    pub name: String,
    /// What each of its inputs is.
    pub inputs: Vec<GradientInput>,
    /// For each of its outputs, the index of the input whose gradient it is, or of the result whose tangent it is.
    pub outputs: Vec<usize>,
}

/// A mode of differentiation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RuleKind {
    /// The vector-Jacobian product, for reverse mode.
    Gradient,
    /// The Jacobian-vector product, for forward mode.
    Tangent,
}

impl fmt::Display for RuleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == RuleKind::Gradient { "gradient" } else { "tangent" })
    }
}

/// Where a tensor for a rule's op comes from, by its place among the input or result tensors of the forward call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// An input, as it was before the call.
    Input(usize),
    /// A result.
    Result(usize),
    /// The gradient of a result, or the tangent of an input. Zeros stand for one that is missing.
    Seed(usize),
    /// Zeros like an input. Only a tangent that follows from a gradient takes this and the next.
    ZerosLikeInput(usize),
    /// Zeros like a result.
    ZerosLikeResult(usize),
}

/// A rule, applied to one call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wiring {
    /// The op to call.
    pub op: Arc<OpSchema>,
    /// That call.
    pub signature: Signature,
    /// Each of its input tensors.
    pub inputs: Vec<Source>,
    /// For each of its output tensors, the input tensor whose gradient or the result tensor whose tangent it is. One that
    /// has `None` is dropped.
    pub outputs: Vec<Option<usize>>,
    kind: RuleKind,
    forward: String,
    /// For each input tensor of the forward call, its name if it has a derivative that the rule leaves out.
    left_out: Vec<Option<String>>,
}

impl Wiring {
    /// Fails for a float or complex input tensor of the forward call that the rule leaves out. That says nothing of its
    /// derivative, so it cannot stand for zeros.
    pub fn check_covers(&self, input: usize) -> Result<()> {
        let (Wiring { op, forward, kind, .. }, Some(Some(name))) = (self, self.left_out.get(input)) else {
            return Ok(());
        };
        let verb = if *kind == RuleKind::Gradient { "gives" } else { "takes" };
        Err(Error::unimplemented(format!("op {forward}: {} {verb} no {kind} for input '{name}'", op.name)))
    }

    fn with_coverage(mut self, forward: &OpSchema, signature: &Signature) -> Result<Wiring> {
        let (inputs, results) =
            (tensors(&forward.inputs, &signature.inputs), tensors(&forward.results, &signature.results));
        let mut left_out: Vec<_> = inputs.map(|(arg, dtype)| has_derivative(dtype).then(|| arg.name.clone())).collect();
        if self.kind == RuleKind::Gradient {
            self.outputs.iter().flatten().for_each(|input| left_out[*input] = None);
        } else {
            for source in &self.inputs {
                if let Source::Seed(input) = source {
                    left_out[*input] = None;
                }
            }
            let mut missing: Vec<_> = results.map(|(arg, dtype)| has_derivative(dtype).then_some(&arg.name)).collect();
            self.outputs.iter().flatten().for_each(|result| missing[*result] = None);
            if let Some(name) = missing.into_iter().flatten().next() {
                let (forward, op) = (&forward.name, &self.op.name);
                return Err(Error::unimplemented(format!("op {forward}: {op} gives no tangent for output '{name}'")));
            }
        }
        (self.left_out, self.forward) = (left_out, forward.name.clone());
        Ok(self)
    }
}

fn has_derivative(dtype: DType) -> bool {
    dtype.is_float() || dtype.is_complex()
}

fn tensors<'a>(args: &'a [ArgSchema], types: &'a [Vec<DType>]) -> impl Iterator<Item = (&'a ArgSchema, DType)> {
    args.iter().zip(types).flat_map(|(arg, types)| types.iter().map(move |dtype| (arg, *dtype)))
}

impl OpSchema {
    /// The rule that it declares for a mode of differentiation.
    pub fn rule(&self, kind: RuleKind) -> Option<Rule> {
        match (kind, self.gradient.clone()) {
            (RuleKind::Tangent, _) => self.tangent.clone(),
            (RuleKind::Gradient, Gradient::Op { name, inputs, outputs }) => Some(Rule { name, inputs, outputs }),
            (RuleKind::Gradient, _) => None,
        }
    }

    /// Fails unless `op` can be given what this op's rule says, and gives what it says.
    pub(crate) fn check_rule(&self, kind: RuleKind, rule: &Rule, op: &OpSchema) -> Result<()> {
        let source = |input: &GradientInput| match *input {
            GradientInput::Input(index) | GradientInput::InputTangent(index) => &self.inputs[index],
            GradientInput::Output(index) | GradientInput::OutputGradient(index) => &self.results[index],
        };
        let targets = if kind == RuleKind::Gradient { &self.inputs } else { &self.results };
        let fits = |(given, taken): (&ArgSchema, &ArgSchema)| {
            given.is_list() == taken.is_list() && (taken.is_optional || !given.is_optional)
        };
        let inputs_fit =
            rule.inputs.len() == op.inputs.len() && rule.inputs.iter().map(source).zip(&op.inputs).all(fits);
        let outputs_fit =
            rule.outputs.iter().map(|target| targets[*target].is_list()).eq(op.outputs.iter().map(ArgSchema::is_list));
        ensure!(inputs_fit && outputs_fit, "the {kind} that op {} declares does not fit {op}", self.name);
        ensure!(!op.has_mut_inputs(), "the {kind} of op {} is {op}, but such an op may change no input", self.name);
        Ok(())
    }
}

impl Host {
    /// Applies an op's gradient or tangent to a call. It is `UNIMPLEMENTED` if the op has none.
    ///
    /// An op that declares no tangent has one if its gradient op declares a gradient: the gradient op is linear in the
    /// gradients that it takes, so its own gradient with respect to those is the Jacobian-vector product.
    pub fn wire(&self, kind: RuleKind, op: &OpSchema, signature: &Signature) -> Result<Wiring> {
        let wiring = match (kind, op.rule(kind), op.rule(RuleKind::Gradient)) {
            (_, Some(rule), _) => self.wire_rule(kind, &rule, op, signature)?,
            (RuleKind::Tangent, None, Some(gradient)) => {
                let backward = self.wire_rule(RuleKind::Gradient, &gradient, op, signature)?;
                self.transpose(&backward)
                    .map_err(|error| error.context(format_args!("op {} declares no tangent", op.name)))?
            }
            _ => return Err(Error::unimplemented(format!("op {} declares no {kind}", op.name))),
        };
        wiring.with_coverage(op, signature)
    }

    fn wire_rule(&self, kind: RuleKind, rule: &Rule, forward: &OpSchema, call: &Signature) -> Result<Wiring> {
        // The op may be in another plugin, so this cannot all be checked when `forward` is loaded.
        let op = self.op(&rule.name).map_err(|error| match error.code() {
            crate::Code::NOT_FOUND => {
                Error::unimplemented(format!("the {kind} of op {} is {}, which is not loaded", forward.name, rule.name))
            }
            _ => error,
        })?;
        forward.check_rule(kind, rule, &op)?;
        let (mut inputs, mut types) = (Vec::new(), Vec::new());
        for input in &rule.inputs {
            let (span, own, source): (_, _, fn(usize) -> Source) = match *input {
                GradientInput::Input(arg) => (call.input_span(arg), &call.inputs[arg], Source::Input),
                GradientInput::InputTangent(arg) => (call.input_span(arg), &call.inputs[arg], Source::Seed),
                GradientInput::Output(arg) => (call.result_span(arg), &call.results[arg], Source::Result),
                GradientInput::OutputGradient(arg) => (call.result_span(arg), &call.results[arg], Source::Seed),
            };
            inputs.extend(span.map(source));
            types.push(own);
        }
        let follows_from_inputs = |name: &str| {
            let decides = |(arg, types): (&ArgSchema, &&Vec<DType>)| {
                arg.length_attr() == Some(name) || (type_attr(arg) == Some(name) && !types.is_empty())
            };
            op.inputs.iter().zip(&types).any(decides)
        };
        let mut attrs = forward.named_attrs(call);
        attrs.retain(|(name, _)| op.attr(name).is_some() && !follows_from_inputs(name));
        let in_rule = |error: Error| error.context(format_args!("the {kind} of op {}", forward.name));
        let signature = op.resolve_grouped(&types, &attrs).map_err(in_rule)?;

        let mut outputs = Vec::new();
        for (target, given) in rule.outputs.iter().zip(&signature.results) {
            let span = if kind == RuleKind::Gradient { call.input_span(*target) } else { call.result_span(*target) };
            if !span.is_empty() && span.len() != given.len() {
                let message = format!("{} gives {} tensors for a list of {}", op.name, given.len(), span.len());
                return Err(in_rule(Error::invalid_argument(message)));
            }
            outputs.extend((0..given.len()).map(|offset| (!span.is_empty()).then_some(span.start + offset)));
        }
        Ok(Wiring { op, signature, inputs, outputs, kind, forward: String::new(), left_out: Vec::new() })
    }

    /// The tangent that follows from a gradient. The gradient op is taken at gradients of zero, where it gives zeros.
    fn transpose(&self, backward: &Wiring) -> Result<Wiring> {
        let lacks = |what: &str| Error::unimplemented(format!("its gradient op {} {what}", backward.op.name));
        let rule =
            backward.op.rule(RuleKind::Gradient).ok_or_else(|| lacks("has no gradient from which one would follow"))?;
        let mut wiring = self.wire_rule(RuleKind::Gradient, &rule, &backward.op, &backward.signature)?;
        for source in &mut wiring.inputs {
            let input_of =
                |output: usize| backward.outputs[output].ok_or_else(|| lacks("has an output for an absent input"));
            *source = match *source {
                Source::Input(input) => match backward.inputs[input] {
                    Source::Seed(result) => Source::ZerosLikeResult(result),
                    value => value,
                },
                Source::Result(output) => Source::ZerosLikeInput(input_of(output)?),
                Source::Seed(output) => Source::Seed(input_of(output)?),
                zeros => zeros,
            };
        }
        let seed = |source: &Source| if let Source::Seed(result) = source { Some(*result) } else { None };
        let mut seeds: Vec<_> = backward.inputs.iter().filter_map(seed).collect();
        seeds.sort_unstable();
        if seeds.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(lacks("takes one gradient twice"));
        }
        wiring.outputs.iter_mut().for_each(|output| *output = output.and_then(|input| seed(&backward.inputs[input])));
        Ok(Wiring { kind: RuleKind::Tangent, ..wiring })
    }
}
