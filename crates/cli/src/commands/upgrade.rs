//! `opdock upgrade`: replaces a project's copy of the SDK or of the headers with the command's own.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;

use crate::console::Outcome;
use crate::templates;

/// The folder in a project that keeps what each upgrade has replaced, since its author may have changed that.
const BACKUPS: &str = ".opdock-backup";

/// A part of a project that belongs to opdock.
struct Vendored {
    /// The folder of the templates that has it.
    language: &'static str,
    /// Its folder in the project.
    folder: &'static str,
    /// A file there, and a text in it that no other project's file of that name has.
    mark: (&'static str, &'static str),
    /// The starts of the lines in that file that give its version.
    version_lines: &'static [&'static str],
    /// The folder in which a `.rs` file that the SDK no longer has could hide one of its modules.
    sources: Option<&'static str>,
}

const VENDORED: [Vendored; 2] = [
    Vendored {
        language: "rust",
        folder: "sdk",
        mark: ("Cargo.toml", "name = \"opdock-plugin-api\""),
        version_lines: &["version = "],
        sources: Some("src"),
    },
    Vendored {
        language: "c",
        folder: "include",
        mark: ("opdock.h", "OPDOCK_"),
        version_lines: &["#define OPDOCK_ABI_MAJOR ", "#define OPDOCK_ABI_MINOR "],
        sources: None,
    },
];

#[derive(clap::Args)]
pub(crate) struct Upgrade {
    /// The folder of a project that `opdock new` wrote
    #[arg(default_value = ".")]
    project: PathBuf,
}

/// A file of the project, and its new text unless it is to go.
type Change = (PathBuf, Option<String>);

impl Upgrade {
    pub(super) fn execute(self, out: &mut dyn Write) -> Outcome {
        let in_project = |error: Error| error.context(format_args!("cannot upgrade '{}'", self.project.display()));
        let changes = self.plan().map_err(in_project)?;
        let version = env!("CARGO_PKG_VERSION");
        if changes.is_empty() {
            return Ok(writeln!(out, "The project's copy is that of opdock {version} already.")?);
        }
        let backup = self.apply(&changes).map_err(in_project)?;
        let files = if changes.len() == 1 { "1 file".into() } else { format!("{} files", changes.len()) };
        writeln!(out, "Brought {files} up to opdock {version}. The old ones are in {}.", backup.display())?;
        Ok(())
    }

    fn plan(&self) -> Result<Vec<Change>> {
        self.project.read_dir()?;
        let (mut changes, mut is_project) = (Vec::new(), false);
        for part in &VENDORED {
            let mark = read(&self.project.join(part.folder).join(part.mark.0)).unwrap_or_default();
            if let Some(mark) = mark.filter(|text| text.contains(part.mark.1)) {
                is_project = true;
                changes.extend(part.changes(&self.project, &mark)?);
            }
        }
        ensure!(is_project, "it has neither the sdk/ nor the include/opdock.h that `opdock new` writes");
        for path in changes.iter().flat_map(|change| change.0.ancestors()).filter(|path| *path != Path::new("")) {
            ensure!(!self.project.join(path).is_symlink(), "'{}' is a link, and not a copy", path.display());
        }
        Ok(changes)
    }

    /// Gives the folder that has the old files.
    fn apply(&self, changes: &[Change]) -> Result<PathBuf> {
        let (backups, mut number) = (self.project.join(BACKUPS), 1);
        while backups.join(number.to_string()).exists() {
            number += 1;
        }
        let backup = backups.join(number.to_string());
        fs::create_dir_all(&backup)?;
        fs::write(backups.join(".gitignore"), "*\n")?;
        for (name, text) in changes {
            let change = || -> io::Result<()> {
                let (path, kept) = (self.project.join(name), backup.join(name));
                [&path, &kept].iter().filter_map(|file| file.parent()).try_for_each(fs::create_dir_all)?;
                if path.exists() {
                    fs::rename(&path, kept)?;
                }
                text.iter().try_for_each(|text| fs::write(&path, text))
            };
            change().map_err(|error| Error::from(error).context(name.display()))?;
        }
        Ok(backup)
    }
}

impl Vendored {
    /// `mark` is the text of the project's file of that name.
    fn changes(&self, project: &Path, mark: &str) -> Result<Vec<Change>> {
        let own = templates::files(&format!("{}/{}", self.language, self.folder), &[]);
        let own_mark = own.iter().find(|file| file.0 == self.mark.0).map_or("", |file| &file.1);
        let is_newer = self.version(mark) > self.version(own_mark);
        ensure!(!is_newer, "{}/ is from a later opdock than this one; upgrade opdock itself", self.folder);

        let own: Vec<_> = own.into_iter().map(|(name, text)| (Path::new(self.folder).join(name), text)).collect();
        let mut changes = Vec::new();
        for sources in self.sources.iter().map(|sources| project.join(self.folder).join(sources)) {
            for entry in walkdir::WalkDir::new(sources).sort_by_file_name().into_iter().flatten() {
                let name = entry.path().strip_prefix(project).unwrap_or(entry.path());
                if name.extension().is_some_and(|ending| ending == "rs") && own.iter().all(|file| file.0 != name) {
                    changes.push((name.into(), None));
                }
            }
        }
        for (name, text) in own {
            let old = read(&project.join(&name)).map_err(|error| Error::from(error).context(name.display()))?;
            if old.is_none_or(|old| !old.lines().eq(text.lines())) {
                changes.push((name, Some(text)));
            }
        }
        Ok(changes)
    }

    fn version(&self, mark: &str) -> Vec<u32> {
        let rests = self.version_lines.iter().filter_map(|start| mark.lines().find_map(|l| l.strip_prefix(start)));
        rests.flat_map(|rest| rest.split(|c: char| !c.is_ascii_digit())).filter_map(|part| part.parse().ok()).collect()
    }
}

/// The text of a file, if there is one.
fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes?).into_owned())),
    }
}
