//! Finds out what is to be packaged: how its library comes about, and what its files say about it.

use std::path::{Path, PathBuf};

use opdock_host::{Error, Result};

use super::build::Crate;
use super::pyproject::{Content, Fields, Person, PyProject};

const READMES: [&str; 4] = ["README.md", "README.rst", "README.txt", "README"];
const LICENCES: [&str; 3] = ["LICEN[CS]E*", "COPYING*", "NOTICE*"];

pub(super) struct Project {
    /// For a library by itself, the working directory.
    pub(super) folder: PathBuf,
    pub(super) source: Source,
    pub(super) fields: Fields,
    pub(super) check_flags: Vec<String>,
}

pub(super) enum Source {
    Cargo(Box<Crate>),
    /// A Makefile, and the library that it makes if the project names that.
    Make(Option<PathBuf>),
    Built(PathBuf),
}

impl Project {
    pub(super) fn read(path: &Path) -> Result<Project> {
        if path.metadata()?.is_file() {
            let source = Source::Built(path.into());
            return Ok(Project { folder: ".".into(), source, fields: Fields::default(), check_flags: Vec::new() });
        }
        let PyProject { project: mut fields, tool } = PyProject::read(path)?;
        let has = |name: &str| path.join(name).is_file();
        let cargo = has("Cargo.toml").then(|| Crate::read(path)).transpose()?;
        if let Some(own) = &cargo {
            add_from_cargo(&mut fields, own);
        }
        let source = match (tool.opdock.library.map(|library| path.join(library)), cargo) {
            (None, Some(own)) => Source::Cargo(Box::new(own)),
            (library, _) if ["GNUmakefile", "makefile", "Makefile"].into_iter().any(has) => Source::Make(library),
            (Some(library), _) => Source::Built(library),
            (None, None) => {
                let message = "it has neither a Cargo.toml nor a Makefile; name a project's folder or a built library";
                return Err(Error::not_found(message));
            }
        };
        let readme = READMES.into_iter().find(|name| has(name));
        fields.readme = fields.readme.or(readme.map(|name| Content::Short(name.into())));
        if fields.license_files.is_none() {
            let is_there = |pattern: &&str| files_matching(path, pattern).is_ok_and(|files| !files.is_empty());
            fields.license_files = Some(LICENCES.into_iter().filter(is_there).map(Into::into).collect());
        }
        Ok(Project { folder: path.into(), source, fields, check_flags: tool.opdock.check })
    }
}

/// Fills in what `pyproject.toml` leaves open.
fn add_from_cargo(fields: &mut Fields, own: &Crate) {
    fields.name.get_or_insert_with(|| own.name.clone());
    fields.version.get_or_insert_with(|| own.version.clone());
    fields.description = fields.description.take().or(own.description.clone());
    fields.readme = fields.readme.take().or(own.readme.clone().map(Content::Short));
    // Cargo still takes a slash for SPDX's `OR`.
    let expression = own.license.as_ref().map(|license| Content::Short(license.replace('/', " OR ")));
    let file = own.license_file.clone().map(|file| Content::File { file, content_type: None });
    fields.license = fields.license.take().or(expression).or(file);
    if fields.authors.is_empty() {
        fields.authors = own.authors.iter().map(|author| person(author)).collect();
    }
    if fields.keywords.is_empty() {
        fields.keywords.clone_from(&own.keywords);
    }
    if fields.urls.is_empty() {
        let urls =
            [("Homepage", &own.homepage), ("Repository", &own.repository), ("Documentation", &own.documentation)];
        fields.urls = urls.into_iter().filter_map(|(label, url)| Some((label.into(), url.clone()?))).collect();
    }
}

/// From `Name <address>`, or a name alone.
fn person(author: &str) -> Person {
    let parts = author.strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
    let (name, email) = parts.map_or((author, None), |(name, email)| (name.trim(), Some(email.into())));
    Person { name: (!name.is_empty()).then(|| name.into()), email }
}

/// The files that a pattern matches, sorted, as paths from `folder` with slashes.
pub(super) fn files_matching(folder: &Path, pattern: &str) -> Result<Vec<String>> {
    let folder = std::path::absolute(folder)?;
    let whole = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    let paths = glob::glob(&whole).map_err(|error| Error::invalid_argument(format!("'{pattern}': {}", error.msg)))?;
    let relative = |path: PathBuf| {
        let parts = path.strip_prefix(&folder).ok()?.iter().map(|part| part.to_string_lossy());
        Some(parts.collect::<Vec<_>>().join("/"))
    };
    Ok(paths.flatten().filter(|path| path.is_file()).filter_map(relative).collect())
}
