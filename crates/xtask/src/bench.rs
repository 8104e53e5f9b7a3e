//! Measures a release build beside its peers, which it installs under the build folder.

use anyhow::Result;

use crate::command::{cargo, run};
use crate::venv::Venv;
use crate::{dist, paths};

/// Runs the suites that follow `bench` on the command line, or all.
pub(crate) fn run_suites() -> Result<()> {
    let (venv, dist) = (Venv::install("bench", "benches/requirements.txt")?, dist::build()?);
    run(&mut cargo("build --release --package opdock-bench"))?;
    run(&mut cargo("build --release --package opdock-std-kernels --example minilm"))?;
    let ours = paths::target().join("release/opdock-bench");
    run(venv.python().arg("benches/run.py").arg(&dist.folder).arg(ours).args(std::env::args_os().skip(2)))
}
