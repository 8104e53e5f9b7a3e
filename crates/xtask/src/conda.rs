//! Programs that the tests need, taken from conda-forge into the build folder if the machine lacks them.

use std::ffi::OsString;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::command::{self, run};
use crate::paths;
use crate::venv::Venv;

/// A program, and the package that has it.
pub(crate) struct Tool {
    pub(crate) program: &'static str,
    pub(crate) package: &'static str,
}

/// An S3 server.
pub(crate) const MINIO: Tool = Tool { program: "minio", package: "minio-server" };

/// A value for `PATH` under which all of `tools` are found.
pub(crate) fn path_with(tools: &[Tool]) -> Result<OsString> {
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for Tool { program, package } in tools.iter().filter(|tool| command::find(tool.program).is_none()) {
        let prefix = paths::target().join("conda").join(package);
        let finished = prefix.join("finished");
        if !finished.exists() {
            let mut install = match command::find("micromamba") {
                Some(micromamba) => {
                    let mut create = command::new(micromamba);
                    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
                    create.env("MAMBA_ROOT_PREFIX", paths::target().join("conda/.cache")).arg("--prefix");
                    create
                }
                None => {
                    let mut python = Venv::for_tests()?.python();
                    python.arg("crates/xtask/src/conda_install.py");
                    python
                }
            };
            if prefix.exists() {
                fs::remove_dir_all(&prefix)?;
            }
            run(install.arg(&prefix).arg(package))
                .with_context(|| format!("cannot get {package} from conda-forge; install {program} on the PATH"))?;
            ensure!(prefix.join("bin").join(program).is_file(), "the package {package} has no program {program}");
            fs::write(finished, "")?;
        }
        folders.push(prefix.join("bin"));
    }
    Ok(env::join_paths(folders)?)
}
