//! Replaces each product with constant weights, and the elementwise ops that alone use it, with one packed op.

use opdock_host::Tensor;
use smallvec::SmallVec;

use super::Rewriter;
use super::epilogue::Epilogue;
use super::product::Product;
use super::standard::Standard;
use crate::plan::Action;
use crate::plan::program::{Instruction, Program, Source};

/// How the instructions of a program hang together, as it was before any fusion.
struct Links<'p> {
    program: &'p Program,
    producers: Vec<Option<usize>>,
    uses: Vec<u32>,
    /// For each value, the instructions that take it, each with the input's position.
    consumers: Vec<SmallVec<[(usize, usize); 2]>>,
    is_awaited: Vec<bool>,
    /// Whether each instruction is part of a fusion.
    is_taken: Vec<bool>,
}

/// A product with the instructions that it stands for, in order. It gives the first result of the last.
struct Chain {
    product: Product,
    epilogue: Epilogue,
    members: Vec<usize>,
}

impl Rewriter<'_> {
    pub(super) fn fuse(&mut self, program: Program) -> Program {
        let (mut links, mut fusions) = (Links::of(&program), Vec::new());
        for (index, instruction) in program.instructions.iter().enumerate() {
            let Some(product) = Product::of(instruction, &program, &self.standard) else { continue };
            let chain = links.chain(index, product, &self.standard);
            if let Some(fused) = self.instruction_for(&chain, instruction, &program) {
                chain.members.iter().for_each(|member| links.is_taken[*member] = true);
                fusions.push((chain.members, fused));
            }
        }

        // A fused instruction takes the place of its last member, where its addend is ready too.
        let mut slots: Vec<_> = program.instructions.into_iter().map(Some).collect();
        for (members, fused) in fusions {
            members.iter().for_each(|member| slots[*member] = None);
            slots[members[members.len() - 1]] = Some(fused);
        }
        let (mut instructions, mut places) = (Vec::new(), Vec::with_capacity(slots.len()));
        for slot in slots {
            places.push(instructions.len());
            instructions.extend(slot.map(|instruction| Instruction {
                waits: instruction.waits.iter().map(|wait| places[*wait]).collect(),
                ..instruction
            }));
        }
        Program { instructions, ..program }
    }

    /// `None` if the packed ops do not take the weights or the attrs. The plain ones then report that in a run.
    fn instruction_for(&mut self, chain: &Chain, plain: &Instruction, program: &Program) -> Option<Instruction> {
        let Chain { product, epilogue: Epilogue { scale, bias, addend, activation }, members } = chain;
        let pack =
            self.standard.prepare(product.pack.0, &[Some(()), scale.as_ref().map(drop)], product.pack.1.clone())?;
        let pack = self.packs.get(&pack, &product.weights, scale.as_deref())?;
        let bias = bias.as_ref().map(|bias| Tensor::from_slice(&[bias.len()], bias)).transpose().ok()?;
        let packed = Source::Constant(pack.packed.clone());
        let inputs = [Some(product.input.clone()), Some(packed), bias.map(Source::Constant), addend.clone()];
        let attrs = product.packed.1.iter().cloned().chain(activation.map(|name| ("activation", name.into())));
        let op = self.standard.prepare(product.packed.0, &inputs, attrs.collect())?;
        self.packed.push(pack);
        let result = program.instructions[*members.last()?].results.start;
        Some(Instruction {
            action: Action::Kernel(op),
            inputs: inputs.into_iter().flatten().collect(),
            waits: members.iter().flat_map(|member| program.instructions[*member].waits.iter().copied()).collect(),
            results: result..result + 1,
            origin: plain.origin.clone(),
        })
    }
}

impl<'p> Links<'p> {
    fn of(program: &'p Program) -> Links<'p> {
        let (count, mut consumers) = (program.instructions.len(), vec![SmallVec::new(); program.shapes.len()]);
        let mut is_awaited = vec![false; count];
        for (index, Instruction { inputs, waits, .. }) in program.instructions.iter().enumerate() {
            let values = inputs.iter().enumerate().filter_map(|(position, input)| Some((position, input.value()?)));
            values.for_each(|(position, value)| consumers[value].push((index, position)));
            waits.iter().for_each(|wait| is_awaited[*wait] = true);
        }
        let (producers, uses) = (program.producers(), program.uses());
        Links { program, producers, uses, consumers, is_awaited, is_taken: vec![false; count] }
    }

    /// Who takes an instruction's first result, if that is all that is wanted of it and they are free to be fused.
    fn only_consumers(&self, index: usize) -> &[(usize, usize)] {
        let result = self.program.instructions[index].results.start;
        let consumers = &self.consumers[result];
        let is_fetched = consumers.len() != self.uses[result] as usize;
        let is_needed = is_fetched || self.is_awaited[index] || consumers.iter().any(|next| self.is_taken[next.0]);
        if is_needed { &[] } else { consumers }
    }

    fn chain(&self, index: usize, mut product: Product, standard: &Standard) -> Chain {
        let instructions = &self.program.instructions;
        let pad = product.input.value().and_then(|value| self.producers[value]).filter(|pad| {
            standard.op(&instructions[*pad]) == "Pad"
                && self.only_consumers(*pad).len() == 1
                && product.absorb_padding(&instructions[*pad])
        });
        let (mut epilogue, mut members) = (Epilogue::default(), Vec::from_iter(pad.into_iter().chain([index])));
        loop {
            let last = members[members.len() - 1];
            let absorbed = match *self.only_consumers(last) {
                [(next, position)] => {
                    let (instruction, op) = (&instructions[next], standard.op(&instructions[next]));
                    let gives_one = instruction.results.clone().skip(1).all(|result| self.uses[result] == 0);
                    (gives_one && epilogue.absorb(&product, op, instruction, position).is_some()).then(|| vec![next])
                }
                // x * sigmoid(x)
                [(sigmoid, _), (times, _)] => {
                    let is_swish = [sigmoid, times].map(|at| standard.op(&instructions[at])) == ["Sigmoid", "Mul"]
                        && matches!(self.only_consumers(sigmoid), [(only, _)] if *only == times);
                    (is_swish && epilogue.activate("Swish").is_some()).then(|| vec![sigmoid, times])
                }
                _ => None,
            };
            let Some(absorbed) = absorbed else { return Chain { product, epilogue, members } };
            members.extend(absorbed);
        }
    }
}
