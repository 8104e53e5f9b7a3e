//! Lays out a release build: the command line, the headers, the plugins, the bridges, the C library and the wheel.

use std::env::consts::{ARCH, DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX, OS};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::command::{self, cargo, cc, run};
use crate::venv::Venv;
use crate::{c_library, paths};

const RUST_PLUGINS: [&str; 5] =
    ["opdock-cloud", "opdock-example-cuda", "opdock-example-kernels", "opdock-example-llm", "opdock-example-sqlar"];
const BRIDGES: [&str; 3] = ["opdock-onnxruntime", "opdock-tensorflow", "opdock-torch"];
const PYTHON_MODULE: &str = "opdock-python";
/// The docs, and the sources that they link to.
const MANUAL: [&str; 10] = [
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE",
    "README.md",
    "crates/check/src/filesystem/cases.tsv",
    "crates/example-plugins",
    "crates/graph/examples",
    "docs",
    "examples",
    "tests/plugins/c/temp_file.c",
];

/// A finished layout.
pub(crate) struct Dist {
    pub(crate) folder: PathBuf,
}

impl Dist {
    pub(crate) fn opdock(&self) -> PathBuf {
        self.folder.join(format!("bin/opdock{EXE_SUFFIX}"))
    }

    /// The library of a plugin, such as `opdock-example-c`.
    pub(crate) fn plugin(&self, name: &str) -> PathBuf {
        self.folder.join("plugins").join(library_name(name))
    }

    /// What the wheel has beside its native module.
    fn wheel_libraries(&self) -> [PathBuf; 2] {
        [self.folder.join(c_library::FILE), self.plugin("opdock-cloud")]
    }

    /// Installs the wheel in an environment that has NumPy, in place of any earlier build of it.
    pub(crate) fn install_wheel(&self, venv: &Venv) -> Result<()> {
        let mut pip = venv.module("pip install --quiet --disable-pip-version-check --force-reinstall --no-deps");
        run(pip.args(self.wheels()?))
    }

    pub(crate) fn wheels(&self) -> Result<Vec<PathBuf>> {
        files_in(self.folder.join("wheels"), "whl")
    }
}

pub(crate) fn build() -> Result<Dist> {
    let release = paths::target().join("release");
    build_release("--lib --bin opdock")?;
    let dist = lay_out(&release, "dist")?;
    // Under pip, the interpreter that is building the package has maturin.
    let mut pack = match env::var_os("OPDOCK_WHEEL_PYTHON") {
        Some(python) => command::new(python),
        None => Venv::install("wheel", "crates/python/packaging/requirements.txt")?.python(),
    };
    pack.arg("crates/python/packaging/pack_wheel.py").arg(dist.folder.join("wheels"));
    run(pack.arg(release.join(library_name(PYTHON_MODULE))).args(dist.wheel_libraries())).map(|()| dist)
}

/// [`build`], and an archive of all but the wheel.
pub(crate) fn build_with_archive() -> Result<Dist> {
    let dist = build()?;
    let name = format!("opdock-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let (staging, archives) = (tempfile::tempdir_in(paths::target())?, dist.folder.join("archives"));
    let top = staging.path().join(&name);
    fs::create_dir(&top)?;
    let built = ["bin", "bridges", "include", "lib", "plugins"].map(|folder| dist.folder.join(folder));
    run(command::new("cp").arg("-RP").args(built).arg(&top))?;
    run(command::new("cp").args(["-R", "--parents"]).args(MANUAL).arg(&top))?;
    fs::create_dir_all(&archives)?;
    let archive = archives.join(format!("{name}.tar.gz"));
    run(command::new("tar").arg("-czf").arg(archive).arg("-C").arg(staging.path()).arg(name)).map(|()| dist)
}

/// Lays out a debug build, and puts the native module beside the package's sources in place of a wheel.
pub(crate) fn develop() -> Result<()> {
    let debug = paths::target().join("debug");
    run(&mut cargo("build --workspace --lib --bin opdock --examples"))?;
    let dist = lay_out(&debug, "develop")?;
    let sources = paths::root().join("crates/python");
    install(&debug.join(library_name(PYTHON_MODULE)), &sources.join("opdock/_native.abi3.so"))?;
    for library in dist.wheel_libraries() {
        install(&library, &sources.join("opdock/lib").join(library.file_name().context("a library has a name")?))?;
    }
    println!("\nFor pytest:\n\nexport PYTHONPATH={} OPDOCK_DIST={}", sources.display(), dist.folder.display());
    Ok(())
}

fn lay_out(built: &Path, name: &str) -> Result<Dist> {
    let dist = Dist { folder: paths::target().join(name) };
    install(&built.join(format!("opdock{EXE_SUFFIX}")), &dist.opdock())?;
    for name in RUST_PLUGINS {
        install(&built.join(library_name(name)), &dist.plugin(name))?;
    }
    for library in BRIDGES.map(library_name) {
        install(&built.join(&library), &dist.folder.join("bridges").join(library))?;
    }

    let library = built.join(library_name("opdock-example-c"));
    compile_plugin(&files_in("crates/example-plugins/c", "c")?, &library)?;
    install(&library, &dist.plugin("opdock-example-c"))?;

    c_library::lay_out(built, &dist.folder)?;
    for header in files_in("include", "h")? {
        install(&header, &dist.folder.join(header.strip_prefix(paths::root())?))?;
    }
    Ok(dist)
}

/// Builds some targets for release. All of the workspace is selected each time, because another selection would give
/// the dependencies other features, and everything would be compiled again.
pub(crate) fn build_release(targets: &str) -> Result<()> {
    run(&mut cargo(&format!("build --release --workspace {targets}")))
}

fn library_name(name: &str) -> String {
    format!("{DLL_PREFIX}{}{DLL_SUFFIX}", name.replace('-', "_"))
}

fn compile_plugin(sources: &[PathBuf], library: &Path) -> Result<()> {
    let mut cc = cc("-std=c99 -O2 -Wall -Wextra -shared -fPIC -fvisibility=hidden -pthread -Iinclude");
    run(cc.args(sources).arg("-o").arg(library))
}

/// The files with this extension in a folder of the repository, sorted.
fn files_in(folder: impl AsRef<Path>, extension: &str) -> Result<Vec<PathBuf>> {
    let folder = paths::root().join(folder);
    let entries = folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|own| own == extension));
    files.sort();
    Ok(files)
}

/// Replaces `target` by a rename, because a process that has the old file mapped would crash if it changed.
pub(crate) fn install(source: &Path, target: &Path) -> Result<()> {
    let copy = || -> Result<()> {
        let folder = target.parent().context("it is in no folder")?;
        fs::create_dir_all(folder)?;
        let unfinished = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        fs::copy(source, &unfinished)?;
        Ok(unfinished.persist(target)?)
    };
    copy().with_context(|| format!("cannot copy {} to {}", source.display(), target.display()))
}
