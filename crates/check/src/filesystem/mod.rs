//! The conformance suite for filesystems. Its cases are the rows of `cases.tsv`, and the scenarios that take more than
//! one call.

mod reading;
mod scenarios;
mod table;
mod trial;

use std::hash::{BuildHasher, RandomState};

use opdock_host::fs::WriteMode;
use opdock_host::{Code, Host, Result};

use self::trial::{Trial, Verdict};
use crate::{Case, Outcome, Report};

/// The case that cleans up.
pub(crate) const LAST_CASE: &str = "remove_the_suite_folder";

type Script = Box<dyn Fn(&mut Trial) -> Verdict>;

/// Tests the filesystem at `root_uri` against the contract, as far as its declared capabilities go.
///
/// It works in a fresh folder below the root, and removes that afterwards. An error means that the suite could not
/// start. On a read-only filesystem the root is an existing tree or file, and what the calls say of it has to agree.
pub fn run(host: &Host, root_uri: &str) -> Result<Report> {
    let mut cases = Vec::new();
    run_each(host, root_uri, fresh_id(), false, &mut |name, case| cases.push(Case { name, outcome: case() }))?;
    Ok(Report { cases })
}

/// A number for the name of a folder that does not exist yet.
pub(crate) fn fresh_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Offers each case to `visit`, which may run it. If the suite `is_resumed`, its folder may be there already.
pub(crate) fn run_each(
    host: &Host,
    root_uri: &str,
    id: u64,
    is_resumed: bool,
    visit: &mut dyn FnMut(String, &dyn Fn() -> Outcome),
) -> Result<()> {
    let local = local_path(host, root_uri)?;
    let root = local.as_deref().unwrap_or(root_uri);
    let separator = if root.ends_with('/') { "" } else { "/" };
    let folder = format!("{root}{separator}opdock-check-{id:016x}");
    let capabilities = host.files().capabilities(&folder)?;
    let scripts = table::scripts().chain(scenarios::scripts());

    let modes = [WriteMode::REPLACE, WriteMode::CREATE_NEW, WriteMode::TRUNCATE, WriteMode::APPEND];
    let is_writable = modes.into_iter().any(|mode| capabilities.can_write(mode))
        && match host.files().create_dir(&folder) {
            Err(error) if error.code() == Code::UNIMPLEMENTED => probe(host, &folder)?,
            Err(error) if error.code() == Code::ALREADY_EXISTS && is_resumed => true,
            created => created.map(|()| true)?,
        };
    if !is_writable {
        reading::run_each(&|| Trial::new(host, root.into(), capabilities, local.is_some()), visit);
        scripts.for_each(|(name, _)| visit(name, &|| Outcome::NotExercised("the filesystem is read-only".into())));
        return Ok(());
    }

    let attempt = |root: String, script: &dyn Fn(&mut Trial) -> Verdict| {
        script(&mut Trial::new(host, root, capabilities, local.is_some())).err().unwrap_or(Outcome::Passed)
    };
    for (name, script) in scripts {
        let root = format!("{folder}/{name}");
        visit(name, &|| attempt(root.clone(), &|trial| trial.create_root().and_then(|()| script(trial))));
    }
    visit(LAST_CASE.into(), &|| attempt(folder.clone(), &|trial| trial.remove_root()));
    Ok(())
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
    let Some(path) = opdock_host::local_path(root_uri.as_ref()) else { return Ok(None) };
    host.files().stat(root_uri)?;
    Ok(std::fs::canonicalize(path).ok().and_then(|path| path.into_os_string().into_string().ok()))
}
