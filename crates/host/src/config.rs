//! The config file.

use std::io::Read;
use std::path::{Path, PathBuf};

use opdock_plugin_api::ensure;
use serde::Deserialize;

use crate::fs::{expand_home, identify};
use crate::threads::MAX_THREADS;
use crate::{Error, Isolation, Result};

const MAX_SIZE: u64 = 1 << 20;

/// A TOML file of settings for a host.
///
/// ```toml
/// plugins = [
///     "libkernels.so",  # a file or a folder, relative to this file or to ~
///     { path = "/opt/opdock/plugins", isolate = true, timeout = 10 },
///     { path = "libother.so", namespace = "other" },
/// ]
/// threads = 4
///
/// [options.s3]
/// region = "eu-west-1"
/// ```
#[derive(Default)]
#[non_exhaustive]
pub struct Config {
    /// The files and folders to load, each with [`Host::load_path`](crate::Host::load_path). The isolated ones come
    /// first, so that a library stays isolated even if its folder is named too.
    pub plugins: Vec<ConfiguredPlugin>,
    pub(crate) threads: Option<usize>,
    /// Scheme, key and value.
    pub(crate) options: Vec<[String; 3]>,
}

/// An item of `plugins` in a [`Config`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfiguredPlugin {
    /// The absolute path of a library or a folder.
    pub path: PathBuf,
    /// What to give to [`Host::isolating`](crate::Host::isolating) for it, if anything.
    pub isolation: Option<Isolation>,
    /// What to give to [`Host::in_namespace`](crate::Host::in_namespace) for it, if anything.
    pub namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a path, or a table with the keys path, namespace, isolate and timeout")]
struct PluginTable {
    path: PathBuf,
    namespace: Option<String>,
    #[serde(default)]
    isolate: bool,
    timeout: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    plugins: Vec<toml::Value>,
    threads: Option<usize>,
    #[serde(default)]
    options: toml::Table,
}

impl Config {
    /// Reads a local file of at most 1 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Config> {
        let path = path.as_ref();
        read(path).map_err(|error| error.context(format_args!("cannot read the config file '{}'", path.display())))
    }
}

fn read(path: &Path) -> Result<Config> {
    let (path, mut bytes) = (expand_home(path)?, Vec::new());
    std::fs::File::open(&path)?.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_SIZE, "it is larger than 1 MiB");
    let text = str::from_utf8(&bytes).map_err(|_| Error::invalid_argument("it is not UTF-8; save it as UTF-8"))?;
    let file: File = toml::from_str(text).map_err(|error| {
        let line = bytes.iter().take(error.span().map_or(0, |span| span.start)).filter(|byte| **byte == b'\n').count();
        match identify(&bytes) {
            Some(kind) => Error::invalid_argument(format!("it is {kind}")),
            None => without_value(&error).context(format_args!("line {}", line + 1)),
        }
    })?;
    ensure!(file.threads.is_none_or(|n| (1..=MAX_THREADS).contains(&n)), "threads has to be from 1 to {MAX_THREADS}");

    let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let mut options = Vec::new();
    for (scheme, table) in &file.options {
        let Some(table) = table.as_table() else {
            return Err(Error::invalid_argument(format!(
                "options.{scheme} has no scheme; put it under [options.SCHEME]"
            )));
        };
        flatten(scheme, "", table, &mut options)?;
    }
    let mut plugins = file.plugins.into_iter().map(|item| plugin(item, &folder)).collect::<Result<Vec<_>>>()?;
    plugins.sort_by_key(|plugin| plugin.isolation.is_none());
    Ok(Config { plugins, threads: file.threads, options })
}

/// The parser's report quotes the line, and its message quotes a value of the wrong type. Either may be a secret.
fn without_value(error: &toml::de::Error) -> Error {
    let message = error.message();
    let quotes_value = ["invalid type", "invalid value"].iter().any(|start| message.starts_with(start));
    Error::invalid_argument(match message.rsplit_once(", expected ").filter(|_| quotes_value) {
        Some((_, expected)) => format!("invalid value, expected {expected}"),
        None => message.into(),
    })
}

fn plugin(item: toml::Value, folder: &Path) -> Result<ConfiguredPlugin> {
    let PluginTable { path, namespace, isolate, timeout } = match item {
        toml::Value::String(path) => PluginTable { path: path.into(), ..PluginTable::default() },
        table => table.try_into().map_err(|error| without_value(&error).context("plugins"))?,
    };
    ensure!(!path.as_os_str().is_empty(), "a path in plugins is empty");
    ensure!(isolate || timeout.is_none(), "the timeout of '{}' needs isolate = true", path.display());
    namespace.as_deref().map_or(Ok(()), crate::schema::check_namespace)?;
    let isolation = timeout.map_or(Ok(Isolation::new()), |seconds| Isolation::new().with_timeout_seconds(seconds))?;
    Ok(ConfiguredPlugin { path: folder.join(expand_home(&path)?), isolation: isolate.then_some(isolation), namespace })
}

/// Turns nested tables into keys with dots.
fn flatten(scheme: &str, prefix: &str, table: &toml::Table, options: &mut Vec<[String; 3]>) -> Result<()> {
    for (key, value) in table {
        let key = format!("{prefix}{key}");
        let value = match value {
            toml::Value::String(text) => text.clone(),
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            toml::Value::Boolean(flag) => flag.to_string(),
            toml::Value::Table(inner) => {
                flatten(scheme, &format!("{key}."), inner, options)?;
                continue;
            }
            _ => return Err(Error::invalid_argument(format!("options.{scheme}.{key} is no string, number or bool"))),
        };
        options.push([scheme.into(), key, value]);
    }
    Ok(())
}
