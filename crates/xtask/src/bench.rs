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
    dist.install_wheel(&venv)?;
    let (mut python, suites) = (venv.python(), std::env::args_os().skip(2).collect::<Vec<_>>());
    let runs = |name: &str| suites.iter().all(|arg| arg == "--save") || suites.iter().any(|arg| arg == name);
    if runs("distant") {
        let stores = Venv::install("stores", "benches/stores-requirements.txt")?;
        dist.install_wheel(&stores)?;
        python.env("OPDOCK_STORES_PYTHON", stores.interpreter());
    }
    if runs("pytorch") || runs("llm") {
        let torch = Venv::for_torch()?;
        dist.install_wheel(&torch)?;
        python.env("OPDOCK_TORCH_PYTHON", torch.interpreter());
    }
    python.env("PATH", conda::path_with(&[conda::MINIO])?);
    run(python.arg("benches/run.py").arg(&dist.folder).arg(ours).args(suites))
}
