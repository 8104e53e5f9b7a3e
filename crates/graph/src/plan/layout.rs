//! Lays a program out for running: it works out when each value is last used, and which steps can run side by side.

use super::profile::Branches;
use super::program::{Instruction, Program, Source};
use super::{Operand, Plan, Step};

impl Plan {
    /// A plan that runs each instruction as it stands.
    pub(crate) fn of(program: &Program) -> Plan {
        let uses = program.uses();
        let (mut uses_left, mut constants) = (uses.clone(), Vec::new());
        let mut operand = |source: &Source| match source {
            Source::Constant(tensor) => {
                constants.push(tensor.clone());
                Operand::Constant(constants.len() as u32 - 1)
            }
            Source::Value(value) => {
                uses_left[*value] -= 1;
                if uses_left[*value] == 0 { Operand::LastUse(*value as u32) } else { Operand::Value(*value as u32) }
            }
        };
        let (mut steps, mut operands) = (Vec::with_capacity(program.instructions.len()), Vec::new());
        for Instruction { action, inputs, results, origin, .. } in &program.instructions {
            let first = operands.len();
            operands.extend(inputs.iter().map(&mut operand));
            let (action, results, origin) = (action.clone(), results.clone(), origin.clone());
            steps.push(Step { action, operands: first..operands.len(), results, origin });
        }
        let fetches = program.fetches.iter().map(operand).collect();
        let (host, feeds) = (program.host.clone(), program.feeds.clone());
        Plan { host, feeds, steps, operands, fetches, constants, uses, branches: branches(program), packs: Vec::new() }
    }
}

fn branches(program: &Program) -> Option<Branches> {
    let instructions = &program.instructions;
    // A thread that helps with another run could otherwise wait there for the very member whose work it has left.
    if program.host.threads() == 1 || instructions.iter().any(|instruction| instruction.origin.node.has_collective()) {
        return None;
    }
    let producers = program.producers();
    Branches::find(instructions.len(), |index| {
        let Instruction { inputs, waits, .. } = &instructions[index];
        let computed = inputs.iter().filter_map(|input| producers[input.value()?]);
        computed.chain(waits.iter().copied()).map(|other| other as u32)
    })
}
