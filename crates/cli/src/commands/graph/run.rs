//! `opdock graph run`: runs a graph once.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::time::{Duration, Instant};

use opdock_graph::{Context, Eager, Function, Graph, NodeTime, Output, RunOptions, Session};
use opdock_host::fs::FsPath;
use opdock_host::{Cancellation, Code, Error, Host, Result, Tensor};

use crate::console::{Outcome, table};
use crate::placement::{Placement, with_values};
use crate::tensors::{Targets, read_as};

#[derive(clap::Args)]
pub(crate) struct Run {
    /// A binary GraphDef on any scheme
    file: OsString,

    /// Give a tensor a value: a tensor file or a literal. NAME is a node, or NODE:INDEX
    #[arg(long = "feed", value_name = "NAME=URI")]
    feeds: Vec<OsString>,

    /// Print a tensor, or write it to a tensor file
    #[arg(long = "fetch", value_name = "NAME[=URI]", required_unless_present = "targets")]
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
        let graph = Graph::load(host, FsPath::new(self.file.as_encoded_bytes()))?;
        let (labels, uris): (Vec<_>, Vec<_>) = self.fetches.iter().map(|arg| split(arg)).unzip();
        let fetches = labels.iter().map(|name| graph.tensor(name)).collect::<Result<Vec<_>>>()?;
        let nodes = self.targets.iter().map(|name| Ok(graph.find(name)?.id())).collect::<Result<Vec<_>>>()?;
        let wishes = uris.into_iter().enumerate().filter_map(|(index, uri)| Some((index, uri?)));
        let targets = Targets::new(host.files(), &labels, wishes)?;
        let feeds = self.feeds.iter().map(|arg| feed(&graph, arg)).collect::<Result<Vec<_>>>()?;
        if let Some(eager) = self.placement.context(host)? {
            let (inputs, values): (Vec<_>, Vec<_>) = feeds.into_iter().unzip();
            let function = Function::builder("opdock_graph_run", &graph).inputs(inputs).outputs(fetches);
            let function = function.control_outputs(nodes).pruned().finish()?;
            return targets.deliver(&call(&eager, &function, values, self.timeout)?, out);
        }

        let options = self.timeout.into_iter().fold(RunOptions::new(), RunOptions::timeout);
        let options = if self.times { options.node_times() } else { options };
        let (results, metadata) = Session::new(&graph).run_with(feeds, &fetches, &nodes, &options)?;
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

fn feed(graph: &Graph, arg: &OsStr) -> Result<(Output, Tensor)> {
    let (name, uri) = split(arg);
    let uri = uri.ok_or_else(|| Error::invalid_argument("--feed takes NAME=URI, such as x=x.npy or x=[1,2]"))?;
    let tensor = graph.tensor(&name)?;
    let value = read_as(graph.host(), graph.spec(tensor)?.dtype, uri);
    Ok((tensor, value.map_err(|error| error.context(format_args!("the feed for '{name}'")))?))
}
