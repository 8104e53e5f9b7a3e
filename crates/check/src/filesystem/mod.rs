//! The conformance suite for filesystems. Its cases are the rows of `cases.tsv`, and the scenarios that take more than
//! one call.

mod scenarios;
mod table;
mod trial;

use std::hash::{BuildHasher, RandomState};

use opdock_host::fs::WriteMode;
use opdock_host::{Code, Host, Result};

use self::trial::{Trial, Verdict};
use crate::{Case, Outcome, Report};

type Script = Box<dyn Fn(&mut Trial) -> Verdict>;

/// Tests the filesystem at `root_uri` against the contract, as far as its declared capabilities go.
///
/// It works in a fresh folder below the root, and removes that afterwards. An error means that the suite could not
/// start. On a read-only filesystem, no case is exercised.
pub fn run(host: &Host, root_uri: &str) -> Result<Report> {
    let local = local_path(host, root_uri)?;
    let root = local.as_deref().unwrap_or(root_uri);
    let separator = if root.ends_with('/') { "" } else { "/" };
    let folder = format!("{root}{separator}opdock-check-{:016x}", RandomState::new().hash_one(std::process::id()));
    let capabilities = host.files().capabilities(&folder)?;
    let scripts = table::scripts().chain(scenarios::scripts());

    let modes = [WriteMode::REPLACE, WriteMode::CREATE_NEW, WriteMode::TRUNCATE, WriteMode::APPEND];
    let is_writable = modes.into_iter().any(|mode| capabilities.can_write(mode))
        && match host.files().create_dir(&folder) {
            Err(error) if error.code() == Code::UNIMPLEMENTED => probe(host, &folder)?,
            created => created.map(|()| true)?,
        };
    if !is_writable {
        let outcome = Outcome::NotExercised("the filesystem is read-only".into());
        return Ok(Report { cases: scripts.map(|(name, _)| Case { name, outcome: outcome.clone() }).collect() });
    }

    let attempt = |name: String, root: String, script: &dyn Fn(&mut Trial) -> Verdict| {
        let outcome = script(&mut Trial::new(host, root, capabilities, local.is_some()));
        Case { name, outcome: outcome.err().unwrap_or(Outcome::Passed) }
    };
    let mut cases = Vec::new();
    for (name, script) in scripts {
        let root = format!("{folder}/{name}");
        cases.push(attempt(name, root, &|trial| trial.create_root().and_then(|()| script(trial))));
    }
    cases.push(attempt("remove_the_suite_folder".into(), folder, &|trial| trial.remove_root()));
    Ok(Report { cases })
}

/// Whether a filesystem that cannot make a directory can write a file. One that implements only reading cannot.
fn probe(host: &Host, folder: &str) -> Result<bool> {
    match host.files().write(format!("{folder}/probe"), "") {
        Err(error) if error.code() == Code::UNIMPLEMENTED => Ok(false),
        written => written.map(|()| true),
    }
}

/// The root as an absolute path, if it is a folder of the operating system.
fn local_path(host: &Host, root_uri: &str) -> Result<Option<String>> {
    let path = match root_uri.split_once("://") {
        None => root_uri,
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => {
            path.strip_prefix("localhost").filter(|rest| rest.starts_with('/')).unwrap_or(path)
        }
        Some(_) => return Ok(None),
    };
    host.files().stat(root_uri)?;
    Ok(std::fs::canonicalize(path).ok().and_then(|path| path.into_os_string().into_string().ok()))
}
