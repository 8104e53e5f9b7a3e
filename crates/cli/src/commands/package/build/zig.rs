//! Gets zig, and cargo-zigbuild, which makes it Cargo's linker. Both are Python packages.

use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use opdock_host::{Error, LogLevel, Result};
use opdock_plugin_api::ensure;

use super::run;
use crate::console;

/// Another version would give another library, and so another wheel.
const PACKAGES: [&str; 2] = ["ziglang==0.15.2", "cargo-zigbuild==0.24.1"];
/// Names a Python environment that has them already.
const VARIABLE: &str = "OPDOCK_ZIG_ENV";

const PROGRAMS: &str = if cfg!(windows) { "Scripts" } else { "bin" };
const SYSTEM_PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// A virtual environment with the packages.
pub(super) struct Zig(PathBuf);

impl Zig {
    /// The first use installs them in the user's cache.
    pub(super) fn get() -> Result<Zig> {
        let advice =
            format!("run `pip install {}` in a virtual environment, and name that in {VARIABLE}", PACKAGES.join(" "));
        let zig = match env::var_os(VARIABLE).filter(|folder| !folder.is_empty()) {
            Some(folder) => Zig::open(folder.into()),
            None => Zig::install().map_err(|error| error.context("cannot install zig")),
        };
        zig.map_err(|error| Error::new(error.code(), format!("{error}; {advice}")))
    }

    fn open(folder: PathBuf) -> Result<Zig> {
        let zig = Zig(std::path::absolute(folder)?);
        for program in ["python-zig", "cargo-zigbuild"].map(|name| zig.program(name)) {
            ensure!(program.exists(), "there is no '{}'", program.display());
        }
        Ok(zig)
    }

    fn install() -> Result<Zig> {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = cache.ok_or_else(|| Error::not_found("there is no home folder"))?.join("opdock");
        fs::create_dir_all(&cache).map_err(|error| Error::from(error).context(cache.display()))?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;

        let zig = Zig(cache.join(PACKAGES.join("+").replace("==", "-")));
        // It is written last, so an installation that was cut short is done again.
        let finished = zig.0.join("finished");
        if !finished.exists() || !zig.program("python").exists() {
            let text = format!("installing zig in {}, to link to an old glibc; this is done once", zig.0.display());
            console::log(LogLevel::INFO, "opdock", &text);
            run(Command::new(SYSTEM_PYTHON).args(["-I", "-m", "venv", "--clear"]).arg(&zig.0), "Python's venv")?;
            let install =
                ["-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"];
            run(Command::new(zig.program("python")).args(install).args(PACKAGES), "pip")?;
            fs::write(finished, "")?;
        }
        Ok(zig)
    }

    pub(super) fn program(&self, name: &str) -> PathBuf {
        self.0.join(PROGRAMS).join(format!("{name}{}", env::consts::EXE_SUFFIX))
    }
}
