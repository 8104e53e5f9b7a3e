//! What a wheel says about itself, in version 2.4 of Python's core metadata.

use std::collections::BTreeMap;
use std::path::Path;

use opdock_host::{Error, PluginInfo, Result};
use opdock_plugin_api::ensure;
use pep440_rs::{Version, VersionSpecifiers};

use super::names;
use super::project::files_matching;
use super::pyproject::{Content, Fields, Person, read_text};

pub(super) struct Metadata {
    /// The name of the Python package.
    pub(super) import_name: String,
    pub(super) version: String,
    pub(super) summary: Option<String>,
    /// The file `METADATA`.
    pub(super) text: String,
    /// The text of each licence, by its path in the project.
    pub(super) licences: BTreeMap<String, Vec<u8>>,
}

/// The headers of `METADATA`.
#[derive(Default)]
struct Headers(String);

impl Headers {
    fn add(&mut self, key: &str, values: impl IntoIterator<Item: AsRef<str>>) {
        for value in values.into_iter().map(|value| one_line(value.as_ref())).filter(|value| !value.is_empty()) {
            self.0 += &format!("{key}: {value}\n");
        }
    }

    fn add_people(&mut self, key: &str, people: &[Person]) {
        let (mut names, mut addresses) = (Vec::new(), Vec::new());
        for Person { name, email } in people {
            match (name, email) {
                (Some(name), Some(email)) => {
                    addresses.push(format!("\"{}\" <{email}>", name.replace('\\', "\\\\").replace('"', "\\\"")));
                }
                (None, email) => addresses.extend(email.clone()),
                (name, None) => names.extend(name.clone()),
            }
        }
        self.add(key, [names.join(", ")]);
        self.add(&format!("{key}-email"), [addresses.join(", ")]);
    }
}

/// A line break would start another header.
fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

impl Metadata {
    /// The plugin gives the name and the version if the project does not.
    pub(super) fn complete(fields: Fields, folder: &Path, plugin: &PluginInfo) -> Result<Metadata> {
        let name = fields.name.as_ref().unwrap_or(&plugin.name);
        let import_name = names::import_name(name)?;
        let version = fields.version.as_ref().unwrap_or(&plugin.version);
        ensure!(!version.is_empty(), "the plugin has no version; give it one, such as 1.0.0");
        let invalid = format!("Python does not take '{}' as a version; use one such as 1.0.0", version.escape_debug());
        let version = version.parse::<Version>().map_err(|_| Error::invalid_argument(invalid))?.to_string();
        let (licences, readme) = (licences(&fields, folder)?, readme(&fields, folder)?);

        let mut headers = Headers::default();
        headers.add("Metadata-Version", ["2.4"]);
        headers.add("Name", [name]);
        headers.add("Version", [&version]);
        headers.add("Summary", &fields.description);
        headers.add("Keywords", [fields.keywords.join(",")]);
        headers.add_people("Author", &fields.authors);
        headers.add_people("Maintainer", &fields.maintainers);
        match &fields.license {
            Some(Content::Short(expression)) => headers.add("License-Expression", [expression]),
            Some(Content::Text { text, .. }) => headers.add("License", [text]),
            Some(Content::File { .. }) | None => {}
        }
        headers.add("License-File", licences.keys());
        headers.add("Classifier", &fields.classifiers);
        headers.add("Project-URL", fields.urls.iter().map(|(label, url)| format!("{label}, {url}")));
        add_requirements(&mut headers, &fields, plugin)?;
        headers.add("Description-Content-Type", readme.iter().map(|readme| &readme.0));
        let text = headers.0 + &readme.map(|readme| format!("\n{}", readme.1)).unwrap_or_default();
        Ok(Metadata { import_name, version, summary: fields.description.as_deref().map(one_line), text, licences })
    }
}

fn add_requirements(headers: &mut Headers, fields: &Fields, plugin: &PluginInfo) -> Result<()> {
    let python = fields.requires_python.as_deref().unwrap_or(">=3.11");
    let is_valid = python.parse::<VersionSpecifiers>().is_ok();
    ensure!(is_valid, "requires-python has to be like '>=3.11', but is '{}'", python.escape_debug());
    headers.add("Requires-Python", [python]);
    headers.add("Requires-Dist", [concat!("opdock>=", env!("CARGO_PKG_VERSION"))]);
    // pandas opens other schemes than its own through fsspec, but does not install it.
    headers.add("Requires-Dist", (!plugin.schemes.is_empty()).then_some("fsspec"));
    headers.add("Requires-Dist", &fields.dependencies);
    for (extra, requirements) in &fields.optional_dependencies {
        let extra = names::normalized(extra, "-")?;
        let conditional = |requirement: &String| match requirement.split_once(';') {
            Some((what, marker)) => format!("{what} ; ({}) and extra == \"{extra}\"", marker.trim()),
            None => format!("{requirement} ; extra == \"{extra}\""),
        };
        headers.add("Provides-Extra", [&extra]);
        headers.add("Requires-Dist", requirements.iter().map(conditional));
    }
    Ok(())
}

/// Its content type and its text.
fn readme(fields: &Fields, folder: &Path) -> Result<Option<(String, String)>> {
    let (file, content_type) = match &fields.readme {
        Some(Content::Short(file)) => (file, None),
        Some(Content::File { file, content_type }) => (file, content_type.as_deref()),
        Some(Content::Text { text, content_type }) => {
            return Ok(Some((content_type.as_deref().unwrap_or("text/plain").into(), text.clone())));
        }
        None => return Ok(None),
    };
    let by_ending = match file.to_lowercase().rsplit('.').next() {
        Some("md" | "markdown") => "text/markdown",
        Some("rst") => "text/x-rst",
        _ => "text/plain",
    };
    Ok(Some((content_type.unwrap_or(by_ending).into(), read_text(&folder.join(file))?)))
}

fn licences(fields: &Fields, folder: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut files = Vec::new();
    for pattern in fields.license_files.iter().flatten() {
        let matches = files_matching(folder, pattern)?;
        ensure!(!matches.is_empty(), "license-files has '{pattern}', which matches no file of the project");
        files.extend(matches);
    }
    if let Some(Content::File { file, .. }) = &fields.license {
        files.push(file.clone());
    }
    let read = |file: String| {
        let text = std::fs::read(folder.join(&file));
        let text = text.map_err(|error| Error::from(error).context(format_args!("cannot read '{file}'")))?;
        // One that lies outside the project, as a workspace's does, still goes inside the wheel.
        let parts: Vec<_> = file.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | "..")).collect();
        let is_absolute = Path::new(&file).is_absolute();
        Ok((one_line(&parts[if is_absolute { parts.len() - 1 } else { 0 }..].join("/")), text))
    };
    files.into_iter().map(read).collect()
}
