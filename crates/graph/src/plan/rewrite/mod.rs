//! The rewrite pass between a graph and its plan. It inlines calls, folds constants, packs constant weights once, and
//! fuses what follows a product or a convolution into it.
//!
//! It knows the meaning of the standard kernels only, so a plugin's kernel is never folded, fused or left out. A feed is
//! never a constant, and a fetch counts as a use, which keeps its tensor from being fused away.

mod epilogue;
mod fold;
mod fuse;
mod packs;
mod product;
mod simplify;
mod standard;
mod variables;

use std::sync::Arc;

use opdock_host::{Cancellation, Code, Context, Error, Result};

use self::fold::Folder;
pub(super) use self::packs::Pack;
pub(crate) use self::packs::Packs;
use self::standard::Standard;
pub(crate) use self::variables::Snapshot;
use super::program::Source;
use super::{Plan, Program};
use crate::Function;
use crate::flow::{Flow, FlowKind};

/// The most instructions that inlining and the bodies of loops add to one plan. Further calls stay calls.
const MAX_COPIED: usize = 200_000;

/// One rewriting of a program, with the functions that it runs.
struct Rewriter<'a> {
    standard: Standard,
    folder: Folder<'a>,
    packs: &'a Packs,
    /// The packed weights that the plan uses.
    packed: Vec<Arc<Pack>>,
    copies_left: usize,
}

impl Plan {
    /// The rewritten plan of a program, for any context that has the cancellation of this one.
    pub(crate) fn rewritten(program: &Program, context: &Context, packs: &Packs) -> Result<Plan> {
        Ok(rewrite(program, Folder::new(context, None), packs)?.0)
    }

    /// The same for the resources of `context` alone. If that lets weights be packed, it takes the variables that the
    /// program only reads for constants, and is good for as long as the snapshot is current.
    pub(crate) fn specialised(program: &Program, context: &Context, packs: &Packs) -> Result<(Plan, Snapshot)> {
        if variables::are_only_read(program, &Standard::of(&program.host)) {
            let (plan, snapshot) = rewrite(program, Folder::new(context, Some(Snapshot::default())), packs)?;
            // A snapshot keeps old values alive, and makes the next update copy them, which only packing repays.
            if !plan.packs.is_empty() || !snapshot.has_resources() {
                return Ok((plan, snapshot));
            }
        }
        Ok((Plan::rewritten(program, context, packs)?, Snapshot::default()))
    }
}

fn rewrite(program: &Program, folder: Folder, packs: &Packs) -> Result<(Plan, Snapshot)> {
    let standard = Standard::of(&program.host);
    let mut rewriter = Rewriter { standard, folder, packs, packed: Vec::new(), copies_left: MAX_COPIED };
    let mut simple = rewriter.simplify(program, &vec![None; program.feeds.len()]);
    // A cancelled kernel folds nothing, and a plan that was cut short must not be kept.
    if rewriter.folder.context.cancellation().is_some_and(Cancellation::is_cancelled) {
        return Err(Error::new(Code::CANCELLED, "the run was cancelled"));
    }
    rewriter.folder.copy_folded_fetches(&mut simple);
    let plan = Plan::of(&rewriter.fuse(simple));
    Ok((Plan { packs: rewriter.packed, ..plan }, rewriter.folder.into_snapshot()))
}

impl Rewriter<'_> {
    /// Plans for the functions of a loop or a conditional with these inputs, as far as there is room. What is constant
    /// outside, and the same in every iteration, is a constant in them.
    fn bodies(&mut self, flow: &Flow, inputs: &[Source]) -> Vec<Arc<Plan>> {
        let is_loop = flow.kind == FlowKind::While;
        let arguments = inputs.iter().skip(usize::from(!is_loop)).enumerate();
        let constant =
            |(at, input): (usize, &Source)| input.constant().filter(|_| !is_loop || flow.is_invariant(at)).cloned();
        let constants: Vec<_> = arguments.map(constant).collect();
        let plan = |function: &Function| {
            let program = function.program().ok().filter(|program| self.may_copy(program))?;
            let simple = self.simplify(program, &constants);
            Some(Arc::new(Plan::of(&self.fuse(simple))))
        };
        flow.functions.iter().map_while(plan).collect()
    }

    /// Whether the plan has room for a copy of this program, which it then counts.
    fn may_copy(&mut self, program: &Program) -> bool {
        let left = self.copies_left.checked_sub(program.instructions.len() + 1);
        left.inspect(|left| self.copies_left = *left).is_some()
    }
}
