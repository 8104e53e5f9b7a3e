//! The parts of `pyproject.toml` that go into a wheel.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use opdock_host::{Error, Result};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PyProject {
    pub(super) project: Fields,
    pub(super) tool: Tools,
}

/// The table `[project]`. A key that the wheel could not honour is refused.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Fields {
    pub(super) name: Option<String>,
    pub(super) version: Option<String>,
    pub(super) description: Option<String>,
    pub(super) readme: Option<Content>,
    pub(super) license: Option<Content>,
    pub(super) license_files: Option<Vec<String>>,
    pub(super) authors: Vec<Person>,
    pub(super) maintainers: Vec<Person>,
    pub(super) keywords: Vec<String>,
    pub(super) classifiers: Vec<String>,
    pub(super) urls: BTreeMap<String, String>,
    pub(super) requires_python: Option<String>,
    pub(super) dependencies: Vec<String>,
    pub(super) optional_dependencies: BTreeMap<String, Vec<String>>,
    /// It is for other tools: whatever the table lacks is looked for elsewhere.
    #[serde(rename = "dynamic")]
    _dynamic: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a table with `file` or `text`")]
pub(super) enum Content {
    /// The path of a README, or a licence as an SPDX expression.
    Short(String),
    File {
        file: String,
        #[serde(rename = "content-type")]
        content_type: Option<String>,
    },
    Text {
        text: String,
        #[serde(rename = "content-type")]
        content_type: Option<String>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Person {
    pub(super) name: Option<String>,
    pub(super) email: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Tools {
    pub(super) opdock: Settings,
}

/// The table `[tool.opdock]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    pub(super) library: Option<PathBuf>,
    pub(super) check: Vec<String>,
}

impl PyProject {
    /// A project needs no such file.
    pub(super) fn read(folder: &Path) -> Result<PyProject> {
        let path = folder.join("pyproject.toml");
        if !path.exists() {
            return Ok(PyProject::default());
        }
        let invalid = |error: toml::de::Error| Error::invalid_argument(error.to_string().trim_end());
        toml::from_str(&read_text(&path)?).map_err(|error| invalid(error).context(path.display()))
    }
}

/// The text of a file, whichever system it was saved on.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => Error::invalid_argument("it is not in UTF-8; save it so"),
        _ => error.into(),
    });
    let text = text.map_err(|error| error.context(format_args!("cannot read '{}'", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
