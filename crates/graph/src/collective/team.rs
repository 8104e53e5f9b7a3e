//! Teams: threads that run one piece of work together, meet in collectives, and fail as one.
//!
//! A team knows how many of its members are still running and how many of those wait. So it can tell when nobody is
//! left to come, and fails instead of hanging.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use opdock_host::{Cancellation, Code, Error, Result, Tensor};
use opdock_plugin_api::ensure;

use super::Reduce;
use crate::{Eager, sync};

/// How deeply teams may nest.
const MAX_DEPTH: usize = 16;
/// How often a member that waits looks at its cancellation, which cannot wake it, and at the time.
const PATIENCE: Duration = Duration::from_millis(20);

struct Team {
    cancellation: Cancellation,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    running: usize,
    /// The members in `open`.
    waiting: usize,
    open: HashMap<(i64, i64), Meeting>,
    failure: Option<Error>,
}

struct Meeting {
    reduce: Reduce,
    inputs: Vec<(Vec<usize>, Tensor)>,
    outcome: Arc<OnceLock<Result<Tensor>>>,
}

/// A place in a team, which the context of a member's ops carries.
pub(super) struct Seat {
    team: Arc<Team>,
    /// The member's index, after those of the members that it is nested in.
    rank: Vec<usize>,
}

/// One of the contexts from [`Eager::team`]. It is in the team until it has [`run`](Self::run) or is dropped.
pub struct Member {
    eager: Eager,
    team: Arc<Team>,
    /// In a nested team, how many are left of those who stand in for the outer member.
    stand_ins: Option<Arc<AtomicUsize>>,
}

impl Eager {
    /// Contexts like this one, each to be run on a thread of its own, whose `CollectiveReduce` ops meet each other.
    ///
    /// They are synchronous, and the ops that this context has queued run first. If it is a member's context itself,
    /// the new members take its place in that team until they have all run.
    pub fn team(&self, size: usize) -> Result<Vec<Member>> {
        ensure!(size > 0, "a team needs a member");
        let (eager, calls) = (self.synchronous()?, self.call_context());
        let (team, outer, calls) = match calls.attachment::<Seat>() {
            Some(Seat { team, rank }) => (team.clone(), &rank[..], calls.clone()),
            None => {
                let cancellation = calls.cancellation().map_or_else(Cancellation::default, |outer| outer.child(None));
                let calls = calls.clone().with_cancellation(cancellation.clone());
                (Arc::new(Team { cancellation, state: Mutex::default(), changed: Condvar::new() }), &[][..], calls)
            }
        };
        ensure!(outer.len() < MAX_DEPTH, "teams and parallel devices nest more than {MAX_DEPTH} deep");
        let stand_ins = (!outer.is_empty()).then(|| Arc::new(AtomicUsize::new(size)));
        sync::lock(&team.state).running += size - usize::from(stand_ins.is_some());
        let member = |index| {
            let seat = Arc::new(Seat { team: team.clone(), rank: [outer, &[index]].concat() });
            let eager = eager.with_call_context(calls.clone().with_attachment(seat));
            Member { eager, team: team.clone(), stand_ins: stand_ins.clone() }
        };
        Ok((0..size).map(member).collect())
    }
}

impl Member {
    /// Does this member's work. If that fails, the ops of the others are cancelled, and the error is the team's first:
    /// never one that was only caused by it.
    pub fn run<T>(self, work: impl FnOnce(&Eager) -> Result<T>) -> Result<T> {
        work(&self.eager).map_err(|error| self.team.fail(&mut sync::lock(&self.team.state), error))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.stand_ins.as_ref().is_none_or(|left| left.fetch_sub(1, Ordering::Relaxed) > 1) {
            sync::lock(&self.team.state).running -= 1;
            self.team.changed.notify_all();
        }
    }
}

impl Team {
    /// Gives the first failure.
    fn fail(&self, state: &mut State, error: Error) -> Error {
        let first = state.failure.get_or_insert(error).clone();
        self.cancellation.cancel();
        self.changed.notify_all();
        first
    }
}

impl Seat {
    /// The last of the group to come combines the inputs, in the order of the members, so that each run rounds alike.
    pub(super) fn meet(
        &self,
        reduce: &Reduce,
        input: Tensor,
        cancellation: Option<&Cancellation>,
        combine: impl FnOnce(Vec<Tensor>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (team, start) = (&*self.team, Instant::now());
        let cancelled = |state: &State| {
            let is_cancelled = state.failure.is_some() || cancellation.is_some_and(Cancellation::is_cancelled);
            is_cancelled.then(|| Error::new(Code::CANCELLED, "the call was cancelled"))
        };
        let mut state = sync::lock(&team.state);
        cancelled(&state).map_or(Ok(()), Err)?;
        let new = || Meeting { reduce: *reduce, inputs: Vec::new(), outcome: Arc::default() };
        let meeting = state.open.entry(reduce.key).or_insert_with(new);
        ensure!(meeting.reduce == *reduce, "its members give it different attrs");
        meeting.inputs.push((self.rank.clone(), input));
        let (outcome, is_last) = (meeting.outcome.clone(), meeting.inputs.len() == reduce.size);
        state.waiting += 1;

        // Once the meeting has left `open`, only whoever took it out sets its outcome.
        while let Some(meeting) = state.open.get(&reduce.key).filter(|open| Arc::ptr_eq(&open.outcome, &outcome)) {
            let came = format_args!("only {} of its {} members came", meeting.inputs.len(), reduce.size);
            let failure = cancelled(&state).or_else(|| match reduce.timeout {
                _ if state.waiting >= state.running => {
                    Some(Error::failed_precondition(format!("{came}, and no other is left to come")))
                }
                Some(timeout) if start.elapsed() >= timeout => {
                    Some(Error::new(Code::DEADLINE_EXCEEDED, format!("{came} within {timeout:?}")))
                }
                _ => None,
            });
            if !is_last && failure.is_none() {
                state = team.changed.wait_timeout(state, PATIENCE).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            let mut inputs = state.open.remove(&reduce.key).expect("it is open").inputs;
            state.waiting -= inputs.len();
            drop(state);
            team.changed.notify_all();
            inputs.sort_by(|a, b| a.0.cmp(&b.0));
            let result = match failure.filter(|_| !is_last) {
                Some(failure) => Err(failure),
                None => combine(inputs.into_iter().map(|(_, input)| input).collect()),
            };
            return outcome.get_or_init(|| result).clone();
        }
        drop(state);
        outcome.wait().clone()
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.eager.call_context().attachment::<Seat>().map(|seat| &seat.rank);
        f.debug_struct("Member").field("rank", &rank).finish_non_exhaustive()
    }
}
