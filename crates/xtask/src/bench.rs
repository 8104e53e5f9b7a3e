//! Measures a release build beside its peers, which it installs under the build folder.

use anyhow::Result;

use crate::command::run;
use crate::venv::Venv;
use crate::{conda, dist, paths};

/// Runs the suites that follow `bench` on the command line, or all.
pub(crate) fn run_suites() -> Result<()> {
    let (venv, dist) = (Venv::install("bench", "benches/requirements.txt")?, dist::build()?);
    dist::build_release("--bin opdock-bench --bin minilm")?;
    let ours = paths::target().join("release/opdock-bench");
    let mut python = venv.python();
    python.env("PATH", conda::path_with(&[conda::MINIO])?);
    run(python.arg("benches/run.py").arg(&dist.folder).arg(ours).args(std::env::args_os().skip(2)))
}
