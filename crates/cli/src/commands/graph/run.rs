//! `opdock graph run`: runs a graph, or a signature of a SavedModel, once.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::time::{Duration, Instant};

use opdock_graph::{Context, Eager, Function, Graph, NodeTime, Output, RunOptions, SavedModel, Session, Signature};
use opdock_host::fs::FsPath;
use opdock_host::{Cancellation, Code, Error, Host, Result, Tensor};

use super::source::Source;
use crate::console::{Failure, Outcome, table};
use crate::placement::{Placement, with_values};
use crate::tensors::{Targets, read_as};

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    source: Source,

    /// Give a tensor a value: a tensor file or a literal. NAME is an input of the signature, a node, or NODE:INDEX
    #[arg(long = "feed", value_name = "NAME=URI")]
    feeds: Vec<OsString>,

    /// Print a tensor, or write it to a tensor file [default: every output of the signature]
    #[arg(long = "fetch", value_name = "NAME[=URI]")]
    fetches: Vec<OsString>,

    /// Run a node for its effects
    #[arg(long = "target", value_name = "NODE")]
    targets: Vec<String>,

    /// Give up after this long, such as 500ms or 2min
    #[arg(long, value_name = "TIME", value_parser = crate::args::parse_time)]
    timeout: Option<Duration>,

    /// Print how long each node took
    #[arg(long, conflicts_with_all = ["cluster", "device"])]
    times: bool,

    #[command(flatten)]
    placement: Placement,
}

impl Run {
    pub(super) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        let Some(meta_graph) = self.source.meta_graph(host)? else {
            return self.run(&Session::new(&Graph::load(host, self.source.uri())?), None, out);
        };
        if self.placement.is_given() {
            let problem =
                "a SavedModel's variables are in this process, so it takes no --cluster or --device; freeze it";
            return Err(Error::invalid_argument(problem).into());
        }
        let model = SavedModel::load_into(Session::new(&Graph::new(host)), &meta_graph, &self.options())?;
        let signature = match &self.source.signature {
            Some(name) => Some(model.signature(name)?),
            None => model.signature_names().next().map(|_| model.default_signature()).transpose()?,
        };
        self.run(model.session(), signature, out)
    }

    fn options(&self) -> RunOptions {
        self.timeout.into_iter().fold(RunOptions::new(), RunOptions::timeout)
    }

    fn run(&self, session: &Session, signature: Option<&Signature>, out: &mut dyn Write) -> Outcome {
        let (graph, host) = (session.graph(), session.graph().host());
        // A name is the signature's, or else the graph's.
        let find = |in_signature: fn(&Signature, &str) -> Result<Output>, name: &str| match signature {
            Some(signature) => in_signature(signature, name).or_else(|error| graph.tensor(name).or(Err(error))),
            None => graph.tensor(name),
        };
        let (mut labels, uris): (Vec<_>, Vec<_>) = self.fetches.iter().map(|arg| split(arg)).unzip();
        if labels.is_empty() && self.targets.is_empty() {
            let problem = "there is no signature to say what the outputs are, so give --fetch or --target";
            let signature = signature.ok_or_else(|| Failure::Usage(Error::invalid_argument(problem)))?;
            labels.extend(signature.outputs().map(|(name, _)| name.into()));
        }
        let fetches = labels.iter().map(|name| find(Signature::output, name)).collect::<Result<Vec<_>>>()?;
        let nodes = self.targets.iter().map(|name| Ok(graph.find(name)?.id())).collect::<Result<Vec<_>>>()?;
        let wishes = uris.into_iter().enumerate().filter_map(|(index, uri)| Some((index, uri?)));
        let targets = Targets::new(host.files(), &labels, wishes)?;
        let feeds = self.feeds.iter().map(|arg| feed(graph, arg, |name| find(Signature::input, name)));
        let feeds = feeds.collect::<Result<Vec<_>>>()?;
        signature.map_or(Ok(()), |signature| signature.check_feeds(&feeds, &fetches))?;
        if let Some(eager) = self.placement.context(host)? {
            let (inputs, values): (Vec<_>, Vec<_>) = feeds.into_iter().unzip();
            let function = Function::builder("opdock_graph_run", graph).inputs(inputs).outputs(fetches);
            let function = function.control_outputs(nodes).pruned().finish()?;
            return targets.deliver(&call(&eager, &function, values, self.timeout)?, out);
        }

        let options = if self.times { self.options().node_times() } else { self.options() };
        let (results, metadata) = session.run_with(feeds, &fetches, &nodes, &options)?;
        targets.deliver(&results, out)?;
        let row = |NodeTime { node, duration, .. }: &NodeTime| {
            [node.name().into(), node.op().into(), format!("{:>10.1} us", duration.as_secs_f64() * 1e6)]
        };
        Ok(table(out, "", &metadata.node_times.iter().map(row).collect::<Vec<_>>())?)
    }
}

fn call(eager: &Eager, function: &Function, inputs: Vec<Tensor>, timeout: Option<Duration>) -> Result<Vec<Tensor>> {
    let deadline = Cancellation::default().child(timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
    let eager = eager.with_cancellation(deadline.clone());
    match (with_values(inputs, |inputs| eager.call(function, inputs)), timeout.filter(|_| deadline.is_cancelled())) {
        (_, Some(timeout)) => Err(Error::new(Code::DEADLINE_EXCEEDED, format!("the run took more than {timeout:?}"))),
        (results, None) => results,
    }
}

/// Splits `NAME[=URI]`. No node has `=` in its name.
fn split(arg: &OsStr) -> (String, Option<&FsPath>) {
    let mut parts = arg.as_encoded_bytes().splitn(2, |byte| *byte == b'=');
    (String::from_utf8_lossy(parts.next().unwrap_or_default()).into(), parts.next().map(FsPath::new))
}

fn feed(graph: &Graph, arg: &OsStr, find: impl Fn(&str) -> Result<Output>) -> Result<(Output, Tensor)> {
    let (name, uri) = split(arg);
    let uri = uri.ok_or_else(|| Error::invalid_argument("--feed takes NAME=URI, such as x=x.npy or x=[1,2]"))?;
    let tensor = find(&name)?;
    let value = read_as(graph.host(), graph.spec(tensor)?.dtype, uri);
    Ok((tensor, value.map_err(|error| error.context(format_args!("the feed for '{name}'")))?))
}
