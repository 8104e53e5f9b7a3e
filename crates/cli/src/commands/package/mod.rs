//! `opdock package`: builds a plugin, checks it, and writes one wheel for every Python and every framework.

mod build;
mod metadata;
mod names;
mod platform;
mod project;
mod pyproject;
mod python;
mod wheel;

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;
use std::sync::Arc;

use opdock_host::{Error, Host, OpSchema, PluginInfo, Result};
use opdock_plugin_api::ensure;

use self::build::Toolchain;
use self::metadata::Metadata;
use self::platform::Arch;
use self::project::Project;
use crate::args::Globals;
use crate::console::Outcome;

#[derive(clap::Args)]
pub(crate) struct Package {
    /// The folder of a Rust or C project, or a library that has been built
    #[arg(value_name = "PROJECT_OR_LIBRARY", default_value = ".")]
    source: PathBuf,

    /// The name that users install and import [default: the project's]
    #[arg(long)]
    name: Option<String>,

    /// The processor of the Linux machines that the wheel is for [default: this machine's]
    #[arg(long, value_name = "ARCH")]
    target: Option<Arch>,

    /// The folder to write the wheel into [default: dist, in the project]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Make a wheel just for this machine, with its own compilers and libraries
    #[arg(long, conflicts_with = "target")]
    native: bool,

    /// Flags for `opdock check`, which runs in the project's folder
    #[arg(last = true, value_name = "CHECK_FLAGS")]
    check_flags: Vec<OsString>,
}

/// What a plugin offers.
struct Plugin {
    info: Arc<PluginInfo>,
    ops: Vec<Arc<OpSchema>>,
}

impl Package {
    /// `program` has the words that start this program again.
    pub(super) fn execute(self, globals: &Globals, program: &[OsString], out: &mut dyn Write) -> Outcome {
        let wheel = self.write_wheel(globals, program);
        let wheel = wheel.map_err(|error| error.context(format_args!("cannot package '{}'", self.source.display())))?;
        Ok(writeln!(out, "\nWrote {}", wheel.display())?)
    }

    fn write_wheel(&self, globals: &Globals, program: &[OsString]) -> Result<PathBuf> {
        let mut project = Project::read(&self.source)?;
        project.fields.name = self.name.clone().or(project.fields.name);
        // A mistake in the name need not wait for the build.
        project.fields.name.as_deref().map(names::import_name).transpose()?;

        let toolchain =
            if self.native { Toolchain::Native } else { Toolchain::Zig(self.target.map_or_else(Arch::own, Ok)?) };
        let built = build::library(&project, toolchain)?;
        // The copy is away from its neighbours, as it will be once installed, and a further build leaves it alone.
        let staging = tempfile::tempdir()?;
        let library = stage(&built, &staging.path().join("packed"))?;
        let (tag, arch) = match toolchain {
            Toolchain::Native => (platform::native_tag(), None),
            Toolchain::Zig(_) => platform::manylinux_tag(&library).map(|(tag, arch)| (tag, Some(arch)))?,
        };
        if let (Some(arch), Some(target)) = (arch, self.target) {
            ensure!(arch == target, "'{}' is for {arch}, and not for {target}", built.display());
        }

        let runnable = match arch.filter(|arch| !arch.runs_here()) {
            Some(arch) => build::stand_in(&project, arch)?,
            None => built,
        };
        self.check(&project, &runnable, globals, program)?;
        let plugin = Plugin::load(&stage(&runnable, &staging.path().join("loaded"))?, program)?;

        let metadata = Metadata::complete(project.fields, &project.folder, &plugin.info)?;
        let files = python::package(&metadata, &plugin, &library)?;
        let folder = self.out.clone().unwrap_or_else(|| project.folder.join("dist"));
        let folder = folder.strip_prefix(".").unwrap_or(&folder);
        wheel::write(folder, &metadata, &tag, files)
            .map_err(|error| error.context(format_args!("cannot write the wheel into '{}'", folder.display())))
    }

    /// Its report goes to standard output.
    fn check(&self, project: &Project, library: &Path, globals: &Globals, program: &[OsString]) -> Result<()> {
        let (first, rest) = program.split_first().ok_or_else(|| Error::internal("the program has no name"))?;
        let mut check = Command::new(first);
        check.args(rest).current_dir(&project.folder).arg("check").arg(absolute(library)?);
        check.args(&project.check_flags).args(&self.check_flags);
        for (flag, paths) in [("--plugin", &globals.plugins), ("--config", &globals.configs)] {
            for path in paths {
                check.arg(flag).arg(absolute(path)?);
            }
        }
        check.args(globals.options.iter().map(|own| format!("--option={}.{}={}", own.scheme, own.key, own.value)));
        match check.status()?.success() {
            true => Ok(()),
            false => Err(Error::failed_precondition("`opdock check` did not pass, so no wheel was written")),
        }
    }
}

/// Copies a library into a new folder.
fn stage(library: &Path, folder: &Path) -> Result<PathBuf> {
    let copy = folder.join(library.file_name().unwrap_or_default());
    fs::create_dir(folder)?;
    fs::copy(library, &copy).map_err(|error| Error::from(error).context(library.display()))?;
    Ok(copy)
}

impl Plugin {
    #[allow(unsafe_code)]
    fn load(library: &Path, program: &[OsString]) -> Result<Plugin> {
        let host = Host::builder().child_program(program).build();
        // SAFETY: whoever packages a plugin asks for its code to run.
        let info = unsafe { host.load(library) };
        let info = info.map_err(|error| error.context("it does not load outside its own folder"))?;
        let ops = info.ops.iter().map(|name| host.op(name)).collect::<Result<_>>()?;
        Ok(Plugin { info, ops })
    }
}
