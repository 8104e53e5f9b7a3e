//! Runs each step as soon as it is ready. The caller works too, and asks the host's threads to help only when a second
//! heavy step is waiting. So a run finishes however busy those threads are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use opdock_host::{Cancellation, Context, Error, Result, Tensor};
use smallvec::SmallVec;

use super::profile::{Branches, Span};
use super::{Operand, Plan, Values};
use crate::sync;

struct Run {
    plan: Arc<Plan>,
    context: Context,
    /// Stops the other steps after one has failed.
    cancellation: Cancellation,
    start: Instant,
    caller: Thread,
    /// Changed only under the lock on the state.
    caller_is_idle: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    values: Values,
    uses_left: Vec<u32>,
    waits_left: Vec<u32>,
    cheap: Vec<usize>,
    /// The earliest goes first, which keeps memory near that of a run in order.
    heavy: BinaryHeap<Reverse<usize>>,
    running: usize,
    /// Those that were asked for and have not left.
    helpers: usize,
    spans: Vec<Span>,
    error: Option<Error>,
}

/// Runs a plan that has branches, and says when each step ran.
pub(super) fn run(plan: &Arc<Plan>, context: &Context, values: &mut Values) -> Result<Vec<Span>> {
    let cancellation = context.cancellation().map_or_else(Cancellation::default, |outer| outer.child(None));
    let run = Arc::new(Run {
        plan: plan.clone(),
        context: context.clone().with_cancellation(cancellation.clone()),
        cancellation,
        start: Instant::now(),
        caller: thread::current(),
        caller_is_idle: false.into(),
        state: Mutex::default(),
    });
    let mut state = sync::lock(&run.state);
    let (branches, spans) = (run.branches(), vec![Duration::ZERO..Duration::ZERO; plan.steps.len()]);
    let (values_so_far, uses_left, waits_left) = (mem::take(values), plan.uses.clone(), branches.waits.clone());
    *state = State { values: values_so_far, uses_left, waits_left, spans, ..State::default() };
    (0..plan.steps.len()).rev().filter(|step| branches.waits[*step] == 0).for_each(|step| state.offer(step, branches));
    loop {
        while let Some(step) = run.next(&mut state) {
            state = run.perform(step, state);
        }
        if state.running == 0 {
            break;
        }
        run.caller_is_idle.store(true, Ordering::Relaxed);
        drop(state);
        plan.host.help_until(|| !run.caller_is_idle.load(Ordering::Relaxed));
        state = sync::lock(&run.state);
    }
    *values = mem::take(&mut state.values);
    state.error.take().map_or_else(|| Ok(mem::take(&mut state.spans)), Err)
}

impl State {
    fn offer(&mut self, step: usize, branches: &Branches) {
        if branches.is_heavy(step) { self.heavy.push(Reverse(step)) } else { self.cheap.push(step) }
    }

    /// Steps end in any order, so the last use of a value is found by counting.
    fn operand(&mut self, plan: &Plan, operand: Operand) -> Tensor {
        let operand = match operand {
            Operand::Constant(_) => operand,
            Operand::Value(value) | Operand::LastUse(value) => {
                self.uses_left[value as usize] -= 1;
                if self.uses_left[value as usize] == 0 { Operand::LastUse(value) } else { Operand::Value(value) }
            }
        };
        plan.operand(operand, &mut self.values)
    }
}

impl Run {
    fn branches(&self) -> &Branches {
        self.plan.branches.as_ref().expect("only a plan with branches runs in parallel")
    }

    /// Takes a step that is ready. With a heavy one, it asks for help with the other heavy ones.
    fn next(self: &Arc<Run>, state: &mut State) -> Option<usize> {
        if let Some(step) = state.cheap.pop() {
            return Some(step);
        }
        let Reverse(step) = state.heavy.pop()?;
        // All that run now, this step and those that are ready could each have a thread, and the caller is one.
        while state.helpers < (state.running + state.heavy.len()).min(self.plan.host.threads() - 1) {
            state.helpers += 1;
            let run = self.clone();
            self.plan.host.spawn(move || run.help());
        }
        Some(step)
    }

    fn perform<'a>(&'a self, index: usize, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let (plan, step) = (&*self.plan, &self.plan.steps[index]);
        let operands = plan.operands[step.operands.clone()].iter();
        let inputs: SmallVec<[Tensor; 4]> = operands.map(|operand| state.operand(plan, *operand)).collect();
        state.running += 1;
        drop(state);

        let start = self.start.elapsed();
        let outcome = step.run(&self.context, inputs.into_iter());
        let span = start..self.start.elapsed();

        let mut state = sync::lock(&self.state);
        state.running -= 1;
        state.spans[index] = span;
        match outcome {
            _ if state.error.is_some() => {}
            Ok(results) => {
                plan.keep(step, results, &mut state.values);
                for next in self.branches().successors[index].iter().map(|next| *next as usize) {
                    state.waits_left[next] -= 1;
                    if state.waits_left[next] == 0 {
                        state.offer(next, self.branches());
                    }
                }
            }
            Err(error) => {
                state.error = Some(error);
                state.cheap.clear();
                state.heavy.clear();
                self.cancellation.cancel();
            }
        }
        state
    }

    fn help(self: Arc<Run>) {
        let mut state = sync::lock(&self.state);
        while let Some(step) = self.next(&mut state) {
            state = self.perform(step, state);
            let ready = state.cheap.len() + state.heavy.len();
            if (ready > 0 || state.running == 0) && self.caller_is_idle.swap(false, Ordering::Relaxed) {
                self.caller.unpark();
                // A single line of work is the caller's, and this thread is then free to help inside its kernels.
                if ready <= 1 {
                    break;
                }
            }
        }
        state.helpers -= 1;
    }
}
