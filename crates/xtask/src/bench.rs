//! Measures a release build beside its peers, which it installs under the build folder.

use anyhow::Result;

use crate::command::run;
use crate::venv::{TORCH_FLAG, Venv};
use crate::{conda, dist, paths};

/// Runs the suites that follow `bench` on the command line, or all.
pub(crate) fn run_suites() -> Result<()> {
    let (venv, dist) = (Venv::install("bench", "benches/requirements.txt")?, dist::build()?);
    dist::build_release("--bin opdock-bench --bin minilm")?;
    let ours = paths::target().join("release/opdock-bench");
    dist.install_wheel(&venv)?;
    let mut python = venv.python();
    if let Some(torch) = Venv::for_torch()? {
        dist.install_wheel(&torch)?;
        python.env("OPDOCK_TORCH_PYTHON", torch.interpreter());
    }
    python.env("PATH", conda::path_with(&[conda::MINIO])?);
    let suites = std::env::args_os().skip(2).filter(|arg| arg != TORCH_FLAG);
    run(python.arg("benches/run.py").arg(&dist.folder).arg(ours).args(suites))
}
