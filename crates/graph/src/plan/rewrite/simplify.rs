//! Copies a program with its calls inlined, its constants folded and its identities left out.
//!
//! Only effects need an order. So each value and each instruction has an `After`: one instruction of the new program
//! that ends after every effect that led to it. Whoever waited for an instruction that has gone waits for that.

use std::sync::Arc;

use opdock_host::{Shape, Tensor};
use smallvec::SmallVec;

use super::Rewriter;
use crate::Function;
use crate::plan::program::{Instruction, Origin, Program, Source};
use crate::plan::{Action, accepts};

/// The standard ops that give their inputs as they are.
const IDENTITIES: [&str; 5] = ["Identity", "IdentityN", "PreventGradient", "Snapshot", "StopGradient"];

/// `None` if no effect leads here.
type After = Option<usize>;
/// Instructions of the new program, sorted and each once.
type Effects = SmallVec<[usize; 2]>;

/// What has become of a value.
#[derive(Clone)]
struct Known {
    source: Source,
    after: After,
}

struct Simplifier<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    new: Program,
    /// For each value of the new program, what has ended by the time that it exists.
    implied: Vec<After>,
}

impl Rewriter<'_> {
    /// `constants` has the value of each feed that is the same in every run. Such a feed stays, and is not used.
    pub(super) fn simplify(&mut self, program: &Program, constants: &[Option<Tensor>]) -> Program {
        let feed = |(value, constant): (usize, &Option<Tensor>)| Known {
            source: constant.clone().map_or(Source::Value(value), Source::Constant),
            after: None,
        };
        let (new, implied) = (Program::new(&program.host, program.feeds.clone()), vec![None; constants.len()]);
        let mut simplifier = Simplifier { rewriter: self, new, implied };
        let (fetches, _) = simplifier.splice(program, constants.iter().enumerate().map(feed).collect(), None, None);
        Program { fetches: fetches.into_iter().map(|fetch| fetch.source).collect(), ..simplifier.new }
    }
}

fn effects(afters: impl IntoIterator<Item = After>) -> Effects {
    let mut effects: Effects = afters.into_iter().flatten().collect();
    effects.sort_unstable();
    effects.dedup();
    effects
}

impl Simplifier<'_, '_> {
    /// Adds a program that starts after `start`, as its `feeds` do. Gives its fetches, and all of its effects.
    fn splice(
        &mut self,
        program: &Program,
        feeds: Vec<Known>,
        start: After,
        call: Option<&Arc<Origin>>,
    ) -> (Vec<Known>, Effects) {
        let (mut uses_left, mut afters) = (program.uses(), Vec::<After>::with_capacity(program.instructions.len()));
        let mut values: Vec<_> = feeds.into_iter().map(Some).collect();
        values.resize(uses_left.len(), None);
        // A folded value is freed at its last use, as it would be in a run.
        let mut take = |source: &Source, values: &mut [Option<Known>]| {
            let Some(value) = source.value() else { return Known { source: source.clone(), after: start } };
            uses_left[value] -= 1;
            let known = if uses_left[value] == 0 { values[value].take() } else { values[value].clone() };
            known.expect("an instruction comes after those that give its inputs")
        };
        for old in &program.instructions {
            let inputs: Vec<_> = old.inputs.iter().map(|input| take(input, &mut values)).collect();
            // A computed input has the start behind it already.
            let is_first = old.inputs.iter().all(|input| input.value().is_none());
            let computed = old.inputs.iter().zip(&inputs).filter(|pair| pair.0.value().is_some());
            let waits = computed.map(|pair| pair.1.after).chain(old.waits.iter().map(|wait| afters[*wait]));
            let waits = effects(waits.chain([start.filter(|_| is_first)]));
            let copy = Instruction {
                action: old.action.clone(),
                inputs: inputs.into_iter().map(|input| input.source).collect(),
                waits,
                results: 0..0,
                origin: Origin { node: old.origin.node.clone(), call: call.cloned() },
            };
            let shapes = &program.shapes[old.results.clone()];
            let (results, after) = self.add(copy, shapes);
            for ((value, source), shape) in old.results.clone().zip(results).zip(shapes) {
                self.refine(&source, shape);
                values[value] = Some(Known { source, after });
            }
            afters.push(after);
        }
        let fetches = program.fetches.iter().map(|fetch| take(fetch, &mut values)).collect();
        (fetches, effects(afters.into_iter().chain([start])))
    }

    /// Adds what has to run of an instruction, whose `waits` are all the effects that lead to it.
    fn add(&mut self, mut instruction: Instruction, shapes: &[Shape]) -> (Vec<Source>, After) {
        let Rewriter { standard, folder, .. } = &mut *self.rewriter;
        let op = standard.op(&instruction);
        let results = match &instruction.action {
            Action::Forward => Some(instruction.inputs.to_vec()),
            Action::Call(function) => match function.program().ok().filter(|body| self.rewriter.may_copy(body)) {
                Some(body) => return self.inline(function, body, &instruction),
                None => None,
            },
            _ if IDENTITIES.contains(&op) => Some(instruction.inputs.to_vec()),
            _ => folder.fold(standard, &instruction).or_else(|| times_one(op, &instruction.inputs)),
        };
        if let Some(results) = results {
            return (results, self.join(instruction.waits, instruction.origin));
        }
        if let Action::Flow(flow) = &instruction.action {
            instruction.action =
                Action::Flow(Arc::new((flow.0.clone(), self.rewriter.bodies(&flow.0, &instruction.inputs))));
        }
        self.emit(instruction, shapes)
    }

    fn inline(&mut self, function: &Function, body: &Program, call: &Instruction) -> (Vec<Source>, After) {
        let arguments = || call.inputs.iter().zip(function.input_specs());
        let always_fit = arguments().all(|(input, spec)| match input {
            Source::Constant(tensor) => accepts(spec, tensor),
            Source::Value(value) => {
                let shape = &self.new.shapes[*value];
                spec.shape.merge(shape).is_ok_and(|merged| merged == *shape)
            }
        });
        let start = if always_fit {
            self.join(call.waits.clone(), call.origin.clone())
        } else {
            self.emit(Instruction { action: Action::CheckCall(function.clone()), ..call.clone() }, &[]).1
        };
        arguments().for_each(|(input, spec)| self.refine(input, &spec.shape));
        let feeds = call.inputs.iter().map(|input| Known { source: input.clone(), after: start }).collect();
        let (fetches, effects) = self.splice(body, feeds, start, Some(&Arc::new(call.origin.clone())));
        (fetches.into_iter().map(|fetch| fetch.source).collect(), self.join(effects, call.origin.clone()))
    }

    fn emit(&mut self, mut instruction: Instruction, shapes: &[Shape]) -> (Vec<Source>, After) {
        let is_pure = self.rewriter.standard.kernel(&instruction).is_some_and(|op| !op.schema().is_stateful);
        let after = match instruction.waits[..] {
            [] | [_] if is_pure => instruction.waits.first().copied(),
            _ => Some(self.new.instructions.len()),
        };
        let implied = effects(instruction.inputs.iter().map(|input| self.implied[input.value()?]));
        instruction.waits.retain(|wait| implied.binary_search(wait).is_err());
        instruction.inputs.iter().filter_map(Source::constant).for_each(|tensor| self.rewriter.folder.keep(tensor));
        let results = self.new.add_values(shapes.iter().cloned());
        self.implied.resize(results.end, after);
        self.new.instructions.push(Instruction { results: results.clone(), ..instruction });
        (results.map(Source::Value).collect(), after)
    }

    /// An instruction that ends after all of these.
    fn join(&mut self, waits: Effects, origin: Origin) -> After {
        if waits.len() < 2 {
            return waits.first().copied();
        }
        let inputs = SmallVec::new();
        self.emit(Instruction { action: Action::Forward, inputs, waits, results: 0..0, origin }, &[]).1
    }

    /// Adds what another name of a value knew of its shape.
    fn refine(&mut self, source: &Source, shape: &Shape) {
        if let Some(known) = source.value().map(|value| &mut self.new.shapes[value])
            && let Ok(merged) = known.merge(shape)
        {
            *known = merged;
        }
    }
}

/// The other factor of a product with the scalar 1, as TensorFlow's `silu` has it.
fn times_one(op: &str, inputs: &[Source]) -> Option<Vec<Source>> {
    let is_one = |source: &Source| {
        source.constant().is_some_and(|tensor| tensor.rank() == 0 && tensor.as_slice::<f32>().is_ok_and(|x| x == [1.0]))
    };
    match (op, inputs) {
        ("Mul", [one, other] | [other, one]) if is_one(one) => Some(vec![other.clone()]),
        _ => None,
    }
}
