//! The time of a session's run from `x` to `y`.

use opdock_graph::{Graph, Session};
use opdock_host::{Result, formats};

use crate::{host, median_ns};

/// Nanoseconds per run, with one thread for each core. It writes the result to `output`, for the peer to check.
pub(crate) fn measure(file: &str, input: &str, output: &str) -> Result<f64> {
    let host = host(std::thread::available_parallelism()?.get())?;
    host.link("opdock_std", opdock_std_kernels::register)?;
    let (graph, value) = (Graph::load(&host, file)?, formats::read(host.files(), input)?);
    let (session, x, y) = (Session::new(&graph), graph.tensor("x")?, graph.tensor("y")?);
    let run = || session.run([(x, value.clone())], &[y]);
    formats::write(host.files(), output, &run()?[0])?;
    median_ns(if value.rank() == 0 { 100 } else { 1 }, || run().map(drop))
}
