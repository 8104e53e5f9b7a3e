//! Sessions: they run a graph, and keep its plans and its resources between runs.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use opdock_host::{Cancellation, Code, Context, Error, Result, Tensor};
use smallvec::SmallVec;

use crate::plan::{Packs, Plan, Program, Request, Snapshot, StatefulKernels};
use crate::{Graph, NodeId, NodeTime, Output, sync};

/// The most plans that a session keeps. With one more, it forgets them all, but not its stateful kernels.
const MAX_PLANS: usize = 1024;
/// Packing the weights in variables has been repaid once a plan has run this many more times.
const REPAID: u32 = 4;
/// After this many plans in a row that did not repay it, as in training, a request's variables are read in each run.
const MAX_WASTED: u32 = 3;

/// Runs a graph, from any number of threads at once. It sees nodes that are added, and edges that are changed, later.
pub struct Session {
    graph: Graph,
    context: Context,
    plans: RwLock<Plans>,
    kernels: StatefulKernels,
    packs: Packs,
    /// Held while a plan is compiled.
    compiling: Mutex<()>,
}

/// By the hash of their request, so that finding one allocates nothing.
#[derive(Default)]
struct Plans(HashMap<u64, Entry>);

struct Entry {
    revision: u64,
    feeds: Vec<Output>,
    fetches: Vec<Output>,
    targets: Vec<NodeId>,
    is_rewritten: bool,
    plan: Arc<Plan>,
    /// The variables that the plan takes for constants.
    snapshot: Snapshot,
    /// How often the snapshot has been found current, up to about [`REPAID`].
    reuses: AtomicU32,
    /// How many plans for this request, just before this one, were outdated before they had been repaid.
    wasted: u32,
}

impl Entry {
    fn is_current(&self, context: &Context) -> bool {
        let is_current = self.snapshot.is_current(context);
        if is_current && self.reuses.load(Ordering::Relaxed) < REPAID {
            self.reuses.fetch_add(1, Ordering::Relaxed);
        }
        is_current
    }
}

/// How a run differs from the usual.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    timeout: Option<Duration>,
    cancellation: Option<Cancellation>,
    records_times: bool,
    has_loose_scalars: bool,
}

impl RunOptions {
    /// No time-out, no cancellation but that of the session's context, and no metadata.
    pub fn new() -> RunOptions {
        RunOptions::default()
    }

    /// Fails the run with `DEADLINE_EXCEEDED` after this long. A kernel that is running is asked to stop, and waited for.
    pub fn timeout(self, timeout: Duration) -> RunOptions {
        RunOptions { timeout: Some(timeout), ..self }
    }

    /// Lets `cancellation` stop the run, in place of that of the session's context.
    pub fn cancellation(self, cancellation: Cancellation) -> RunOptions {
        RunOptions { cancellation: Some(cancellation), ..self }
    }

    /// Fills in [`RunMetadata::node_times`]. Each node then runs as it is written, with none folded or fused.
    pub fn node_times(self) -> RunOptions {
        RunOptions { records_times: true, ..self }
    }

    /// Lets a feed for a scalar have any shape, which is what that shape once meant in TensorFlow. Nodes that were made
    /// for the inferred shapes, as gradients are, may then give wrong results.
    pub fn loose_scalars(self) -> RunOptions {
        RunOptions { has_loose_scalars: true, ..self }
    }
}

/// What a run reports besides its results.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunMetadata {
    /// The nodes that ran, in the order in which they started. Constants and feeds do not run.
    pub node_times: Vec<NodeTime>,
}

impl Session {
    /// A session with resources of its own.
    pub fn new(graph: &Graph) -> Session {
        Session::with_context(graph, Context::new())
    }

    /// A session whose ops run in `context`, and so share its variables.
    pub fn with_context(graph: &Graph, context: Context) -> Session {
        let kernels = StatefulKernels::of_session();
        let (plans, packs, compiling) = Default::default();
        Session { graph: graph.clone(), context, plans, kernels, packs, compiling }
    }

    /// The graph that it runs.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Computes `fetches`, and runs only the nodes that they need.
    ///
    /// Any tensor can be fed, with a value of its type and shape. An op may write over a value that nobody else holds.
    pub fn run(&self, feeds: impl IntoIterator<Item = (Output, Tensor)>, fetches: &[Output]) -> Result<Vec<Tensor>> {
        let (feeds, values): (SmallVec<[_; 4]>, _) = feeds.into_iter().unzip();
        self.execute(&Request { feeds: &feeds, fetches, targets: &[] }, values, false, &self.context, None)
    }

    /// [`run`](Self::run) with options, and with `targets`: nodes that run for their effects.
    pub fn run_with(
        &self,
        feeds: impl IntoIterator<Item = (Output, Tensor)>,
        fetches: &[Output],
        targets: &[NodeId],
        options: &RunOptions,
    ) -> Result<(Vec<Tensor>, RunMetadata)> {
        let (feeds, values): (SmallVec<[_; 4]>, _) = feeds.into_iter().unzip();
        let deadline = options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let own_context = (deadline.is_some() || options.cancellation.is_some()).then(|| {
            let outer = options.cancellation.as_ref().or(self.context.cancellation()).cloned().unwrap_or_default();
            self.context.clone().with_cancellation(outer.child(deadline))
        });
        let mut metadata = RunMetadata::default();
        let times = options.records_times.then_some(&mut metadata.node_times);
        let request = Request { feeds: &feeds, fetches, targets };
        let context = own_context.as_ref().unwrap_or(&self.context);
        let outcome = self.execute(&request, values, options.has_loose_scalars, context, times);

        let exceeded = options.timeout.filter(|_| deadline.is_some_and(|deadline| Instant::now() >= deadline));
        let too_late = |timeout, detail: String| {
            Err(Error::new(Code::DEADLINE_EXCEEDED, format!("the run took more than {timeout:?}{detail}")))
        };
        match (outcome, exceeded) {
            (Ok(_), Some(timeout)) => too_late(timeout, String::new()),
            (Err(error), Some(timeout)) if error.code() == Code::CANCELLED => too_late(timeout, format!(": {error}")),
            (outcome, _) => Ok((outcome?, metadata)),
        }
    }

    fn execute(
        &self,
        request: &Request,
        values: SmallVec<[Tensor; 4]>,
        has_loose_scalars: bool,
        context: &Context,
        times: Option<&mut Vec<NodeTime>>,
    ) -> Result<Vec<Tensor>> {
        let is_rewritten = times.is_none();
        let plan = self.known_plan(request, is_rewritten, context);
        let plan = plan.map_or_else(|| self.compile(request, is_rewritten, context), Ok)?;
        plan.check_feeds(&values, has_loose_scalars)?;
        plan.run(context, values, times)
    }

    #[inline]
    fn entry<'p>(&self, plans: &'p Plans, request: &Request, is_rewritten: bool) -> Option<&'p Entry> {
        plans.0.get(&plans.0.hasher().hash_one((request, is_rewritten))).filter(|entry| {
            let Entry { revision, feeds, fetches, targets, .. } = entry;
            let is_same = feeds == request.feeds && fetches == request.fetches && targets == request.targets;
            is_same && entry.is_rewritten == is_rewritten && *revision == self.graph.revision()
        })
    }

    fn known_plan(&self, request: &Request, is_rewritten: bool, context: &Context) -> Option<Arc<Plan>> {
        let plans = sync::read(&self.plans);
        let entry = self.entry(&plans, request, is_rewritten)?;
        (entry.snapshot.is_empty() || entry.is_current(context)).then(|| entry.plan.clone())
    }

    #[cold]
    fn compile(&self, request: &Request, is_rewritten: bool, context: &Context) -> Result<Arc<Plan>> {
        let _compiling = sync::lock(&self.compiling);
        // Another thread may have compiled it while this one waited.
        if let Some(plan) = self.known_plan(request, is_rewritten, context) {
            return Ok(plan);
        }
        let outdated = |entry: &Entry| (entry.reuses.load(Ordering::Relaxed) < REPAID).then_some(entry.wasted + 1);
        let wasted = self.entry(&sync::read(&self.plans), request, is_rewritten).and_then(outdated).unwrap_or(0);
        let store = self.graph.read();
        let (program, revision) = (Program::lower(&store, request, &self.kernels)?, self.graph.revision());
        drop(store);
        let (plan, snapshot) = match (is_rewritten, wasted) {
            (false, _) => (Plan::of(&program), Snapshot::default()),
            (true, MAX_WASTED..) => (Plan::rewritten(&program, context, &self.packs)?, Snapshot::default()),
            (true, _) => Plan::specialised(&program, context, &self.packs)?,
        };
        let (feeds, fetches, targets) = (request.feeds.into(), request.fetches.into(), request.targets.into());
        let (plan, reuses) = (Arc::new(plan), AtomicU32::new(0));
        let entry =
            Entry { revision, feeds, fetches, targets, is_rewritten, plan: plan.clone(), snapshot, reuses, wasted };
        let plans = &mut sync::write(&self.plans).0;
        let has_room = plans.len() < MAX_PLANS;
        plans.retain(|_, other| has_room && other.revision == revision);
        plans.insert(plans.hasher().hash_one((request, is_rewritten)), entry);
        Ok(plan)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("graph", &self.graph).finish_non_exhaustive()
    }
}
