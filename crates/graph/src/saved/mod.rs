//! TensorFlow's SavedModels: a graph, a checkpoint of its variables, the files that it reads, and the ways to call it.

mod branches;
mod folder;
mod meta_graph;
mod outline;
mod references;
mod signature;

use std::collections::BTreeMap;

use opdock_host::fs::FsPath;
use opdock_host::{Code, Error, Host, Result, Tensor};
use opdock_plugin_api::ensure;

pub use self::meta_graph::MetaGraph;
use self::outline::Outline;
pub use self::signature::Signature;
use crate::graph::{check_fit, described};
use crate::proto::{GraphDef, SignatureDef, node_name};
use crate::{Graph, Node, RunOptions, Session};

const DEFAULT_SIGNATURE: &str = "serving_default";

/// A SavedModel whose variables are restored and whose init op has run. Any number of threads may run it at once.
///
/// ```no_run
/// use opdock_graph::SavedModel;
/// use opdock_host::{Host, Tensor};
///
/// let host = Host::new();
/// host.link("opdock_std", opdock_std_kernels::register)?;
/// let model = SavedModel::load(&host, "model")?;
/// let outputs = model.run("serving_default", [("x", Tensor::from_slice(&[1, 2], &[1.0_f32, 2.0])?)])?;
/// println!("{:?}", outputs["output_0"].as_slice::<f32>()?);
/// # Ok::<(), opdock_host::Error>(())
/// ```
#[derive(Debug)]
pub struct SavedModel {
    session: Session,
    signatures: Signatures,
}

/// Each with the reason why it cannot run, if it cannot.
type Signatures = BTreeMap<String, Result<Signature>>;

impl SavedModel {
    /// Loads the graph for serving from a folder on any scheme.
    pub fn load(host: &Host, folder: impl AsRef<FsPath>) -> Result<SavedModel> {
        let meta_graph = MetaGraph::read(host.files(), folder, None)?;
        SavedModel::load_into(Session::new(&Graph::new(host)), &meta_graph, &RunOptions::new())
    }

    /// Fills the session's graph, which has to be empty and stays so after a failure. `options` go to the runs that
    /// restore and initialise it.
    ///
    /// Nodes that need a missing op, as those for saving and training do, are left out. It is an error only if then no
    /// signature can run.
    pub fn load_into(session: Session, meta_graph: &MetaGraph, options: &RunOptions) -> Result<SavedModel> {
        let graph = session.graph();
        ensure!(graph.is_empty(), "a SavedModel needs an empty graph, but this one has {} nodes", graph.len());
        let functions = graph.library().names();
        let load = || {
            let mut def = meta_graph.graph_def()?;
            branches::defer_missing_ops(&mut def, graph.host());
            let outline = Outline::new(&def);
            let signatures = import(graph, meta_graph, &outline)?;
            restore(&session, meta_graph, &outline, options)?;
            if let Some(name) = meta_graph.init_op()? {
                let outcome = graph.find(name).and_then(|node| session.run_with([], &[], &[node.id()], options));
                outcome.map_err(|error| error.context("the init op"))?;
            }
            Ok(signatures)
        };
        match load() {
            Ok(signatures) => Ok(SavedModel { session, signatures }),
            Err(error) => {
                graph.write()?.truncate(0);
                let mut added = graph.library().names().into_iter().filter(|name| !functions.contains(name));
                added.try_for_each(|name| graph.library().remove(&name))?;
                Err(meta_graph.blame(error))
            }
        }
    }

    /// Feeds a signature's inputs by their names, and gives all of its outputs.
    pub fn run<'a>(
        &self,
        signature: &str,
        inputs: impl IntoIterator<Item = (&'a str, Tensor)>,
    ) -> Result<BTreeMap<String, Tensor>> {
        let signature = self.signature(signature)?;
        let feeds = inputs.into_iter().map(|(name, value)| Ok((signature.input(name)?, value)));
        let feeds = feeds.collect::<Result<Vec<_>>>()?;
        let (names, fetches): (Vec<_>, Vec<_>) =
            signature.outputs().map(|(name, output)| (name.to_owned(), output)).unzip();
        signature.check_feeds(&feeds, &fetches)?;
        Ok(names.into_iter().zip(self.session.run(feeds, &fetches)?).collect())
    }

    /// The signature of this name, or the reason why it cannot run.
    pub fn signature(&self, name: &str) -> Result<&Signature> {
        let missing = || Error::not_found(format!("the model has no signature '{name}'; {}", self.choices()));
        self.signatures.get(name).ok_or_else(missing)?.as_ref().map_err(Clone::clone)
    }

    /// `serving_default`, or else the only signature.
    pub fn default_signature(&self) -> Result<&Signature> {
        let mut names = self.signature_names();
        self.signature(names.next().filter(|_| names.next().is_none()).unwrap_or(DEFAULT_SIGNATURE))
    }

    /// The names of all signatures, sorted.
    pub fn signature_names(&self) -> impl Iterator<Item = &str> {
        self.signatures.keys().map(String::as_str)
    }

    /// The session that has its variables, for runs with options or with other tensors.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The same, for good.
    pub fn into_session(self) -> Session {
        self.session
    }

    fn choices(&self) -> String {
        format!("it has {}", listed(self.signature_names()))
    }
}

/// As `'a', 'b'`, or `none`.
fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let quoted: Vec<_> = names.map(|name| format!("'{}'", name.escape_debug())).collect();
    if quoted.is_empty() { "none".into() } else { quoted.join(", ") }
}

/// Adds every node that has its ops. If one of those is faulty, it adds only what the sound signatures need.
fn import(graph: &Graph, meta_graph: &MetaGraph, outline: &Outline) -> Result<Signatures> {
    let options = meta_graph.import_options();
    let add = |graph: &Graph, def: GraphDef| graph.import(&def, &options).map(drop);
    let try_alone = |def: &SignatureDef| add(&Graph::new(graph.host()), outline.needed_by(&signature::tensors(def)));
    let runnable = outline.runnable(graph.host());
    let is_runnable = |names: &[String]| names.iter().all(|name| outline.has(&runnable, name));

    let mut trials: Vec<_> = meta_graph.signatures().map(|(name, def)| (name, def, Ok(()))).collect();
    for (_, def, outcome) in trials.iter_mut().filter(|(_, def, _)| !is_runnable(&signature::tensors(def))) {
        *outcome = try_alone(def);
    }
    require_one(trials.iter().map(|(name, _, outcome)| (*name, outcome)))?;
    let mut roots = meta_graph.loading_nodes()?;
    if !is_runnable(&roots) || add(graph, outline.subgraph(&runnable)).is_err() {
        for (_, def, outcome) in trials.iter_mut().filter(|(_, _, outcome)| outcome.is_ok()) {
            *outcome = try_alone(def);
            roots.extend(outcome.iter().flat_map(|()| signature::tensors(def)));
        }
        require_one(trials.iter().map(|(name, _, outcome)| (*name, outcome)))?;
        add(graph, outline.needed_by(&roots))?;
    }

    let resolve = |(name, def, outcome): (&str, _, Result<()>)| {
        (name.to_owned(), outcome.and_then(|()| Signature::new(graph, name, def)))
    };
    let signatures: Signatures = trials.into_iter().map(resolve).collect();
    require_one(signatures.iter().map(|(name, outcome)| (name.as_str(), outcome)))?;
    let named = |(name, outcome): (String, Result<_>)| {
        let outcome = outcome.map_err(|error| error.context(format_args!("signature '{name}'")));
        (name, outcome)
    };
    Ok(signatures.into_iter().map(named).collect())
}

/// If there are signatures and all have failed, gives the failure of the default one.
fn require_one<'a, T: 'a>(outcomes: impl Iterator<Item = (&'a str, &'a Result<T>)>) -> Result<()> {
    let failures: Option<Vec<_>> = outcomes.map(|(name, outcome)| Some((name, outcome.as_ref().err()?))).collect();
    match failures.into_iter().flatten().min_by_key(|(name, _)| *name != DEFAULT_SIGNATURE) {
        Some((_, error)) => Err(error.clone()),
        None => Ok(()),
    }
}

fn restore(session: &Session, meta_graph: &MetaGraph, outline: &Outline, options: &RunOptions) -> Result<()> {
    let (graph, Some(saver)) = (session.graph(), &meta_graph.def().saver_def) else { return Ok(()) };
    let restored = outline.reached_from(std::slice::from_ref(&saver.restore_op_name));
    let is_variable = |node: &Node| node.op() == "VarHandleOp" && outline.has(&restored, node.name());
    let variables: Vec<_> = graph.nodes().into_iter().filter(is_variable).collect();
    // Git and zip files drop the empty folder of a model without variables.
    if variables.is_empty() && !meta_graph.has_checkpoint(graph.host().files())? {
        return Ok(());
    }
    let feed =
        (graph.tensor(&saver.filename_tensor_name)?, Tensor::from_strings(&[], [meta_graph.checkpoint().as_bytes()])?);
    let target = graph.find(node_name(&saver.restore_op_name))?.id();
    let handles: Vec<_> = variables.iter().map(|node| node.output(0)).collect();
    let (handles, _) = session.run_with([feed], &handles, &[target], options)?;
    variables.iter().zip(&handles).try_for_each(|(node, handle)| check_variable(graph.host(), node, handle))
}

/// Shapes were inferred from what the graph says of a variable, so the checkpoint has to agree with that.
fn check_variable(host: &Host, node: &Node, handle: &Tensor) -> Result<()> {
    let Some(spec) = described(node) else { return Ok(()) };
    let check = || match host.call("ReadVariableOp", &[handle], &[("dtype", spec.dtype.into())]) {
        // The init op may give it a value.
        Err(error) if error.code() == Code::FAILED_PRECONDITION => Ok(()),
        value => value?.iter().try_for_each(|value| check_fit(&spec, value.dtype(), &value.dims().into())),
    };
    check().map_err(|error| error.context(format_args!("the checkpoint does not fit the variable '{}'", node.name())))
}
