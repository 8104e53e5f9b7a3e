//! The cases on names: `stat`, `walk`, `glob` and errors, against the listings.

use std::collections::BTreeSet;

use opdock_host::fs::{Entry, FileKind};
use opdock_host::{Code, Result};

use super::survey::{Survey, join, read};
use crate::filesystem::trial::{Trial, Verdict, escape, require};

/// How many entries are asked about one by one.
const MAX_STATS: usize = 200;
/// No tree has this in a name.
const MISSING: &str = "opdock-check-missing";

fn require_tree(survey: &Survey) -> Verdict {
    require(!survey.directories.is_empty(), "the root is a file, or has too many entries")
}

/// A step that has to give these names, each once and in any order.
fn expect_names(trial: &mut Trial, step: String, actual: Result<Vec<String>>, expected: BTreeSet<String>) -> Verdict {
    let mut left = expected.clone();
    for name in trial.step(step, actual)? {
        if !left.remove(&name) {
            let (said, found) = if expected.contains(&name) { ("once", "twice") } else { ("in no listing", "here") };
            return Err(trial.fail(format_args!("{name:?} {said}"), format_args!("it is {found}")));
        }
    }
    left.first().map_or(Ok(()), |name| Err(trial.fail(format_args!("{name:?}, as listed"), "it is missing")))
}

fn names(entries: Result<impl Iterator<Item = Result<Entry>>>) -> Result<Vec<String>> {
    let all = entries?.map(|entry| Ok(entry?.name)).collect::<Result<Vec<_>>>()?;
    Ok(all.iter().filter_map(|name| Some(name.to_str().ok()?.into())).collect())
}

pub(super) fn listings_have_each_name_once(trial: &mut Trial, survey: &Survey) -> Verdict {
    require_tree(survey)?;
    for (directory, entries) in &survey.directories {
        let expected = entries.iter().filter_map(|entry| Some(entry.name.to_str().ok()?.into())).collect();
        let again = trial.files.list(trial.uri(directory)).map(|all| all.take(entries.len() + 1));
        expect_names(&mut trial.fresh(), format!("list $R/{directory} twice"), names(again), expected)?;
    }
    Ok(())
}

pub(super) fn stat_agrees_with_listings(trial: &mut Trial, survey: &Survey) -> Verdict {
    require_tree(survey)?;
    let plain =
        survey.entries().filter(|(_, entry)| [FileKind::FILE, FileKind::DIRECTORY].contains(&entry.metadata.kind));
    for (path, entry) in plain.step_by(survey.entries().count() / MAX_STATS + 1) {
        let (trial, listed) = (&mut trial.fresh(), &entry.metadata);
        let found = trial.step(format_args!("stat $R/{path}"), trial.files.stat(trial.uri(&path)))?;
        let sizes_differ = !found.is_dir() && listed.size.zip(found.size).is_some_and(|(one, other)| one != other);
        if found.kind != listed.kind || sizes_differ {
            return Err(trial.fail(format_args!("{listed:?}, as listed"), format_args!("{found:?}")));
        }
    }
    Ok(())
}

pub(super) fn walk_agrees_with_listings(trial: &mut Trial, survey: &Survey) -> Verdict {
    require_tree(survey)?;
    require(survey.is_complete, "the tree is too large to walk; give a smaller root")?;
    let count = survey.directories.iter().map(|(_, entries)| entries.len()).sum::<usize>();
    let walked = names(trial.files.walk(&trial.root).map(|all| all.take(count + 1)));
    expect_names(trial, "walk $R".into(), walked, survey.entries().map(|entry| entry.0).collect())
}

pub(super) fn glob_agrees_with_listings(trial: &mut Trial, survey: &Survey) -> Verdict {
    require_tree(survey)?;
    let glob = |directory: &str, pattern: &str, paths: Vec<String>| {
        let uri = trial.uri(&join(directory, "x"));
        let found = trial.files.glob(format!("{}{pattern}", escape(&uri[..uri.len() - 1])));
        let found = found.map(|all| all.iter().filter_map(|path| Some(path.to_str().ok()?.into())).collect());
        let expected = paths.iter().map(|path| trial.uri(path)).collect();
        expect_names(&mut trial.fresh(), format!("glob $R/{}", join(directory, pattern)), found, expected)
    };
    for (directory, entries) in survey.directories.iter().take(8) {
        let all: Vec<_> = entries.iter().filter_map(|entry| entry.name.to_str().ok()).collect();
        let paths = |keep: &dyn Fn(&str) -> bool| {
            all.iter().filter(|name| keep(name)).map(|name| join(directory, name)).collect()
        };
        glob(directory, "*", paths(&|_| true))?;
        glob(directory, &format!("{MISSING}*"), Vec::new())?;
        if let Some(first) = all.last().and_then(|name| name.chars().next()) {
            glob(directory, &format!("{}*", escape(&first.to_string())), paths(&|name| name.starts_with(first)))?;
        }
    }
    if survey.is_complete { glob("", "**", survey.entries().map(|entry| entry.0).collect()) } else { Ok(()) }
}

pub(super) fn missing_names_are_not_found(trial: &mut Trial, survey: &Survey) -> Verdict {
    let mut uris: Vec<_> = survey.samples.iter().take(4).map(|path| trial.uri(path)).collect();
    // What follows a query would not be part of the name.
    uris.retain(|uri| !uri.contains('?'));
    uris.iter_mut().for_each(|uri| uri.push_str(MISSING));
    for (directory, entries) in survey.directories.iter().take(8) {
        let listed: Vec<_> = entries.iter().filter_map(|entry| entry.name.to_str().ok()).collect();
        let shortened = listed.iter().filter_map(|name| name.char_indices().last().map(|last| &name[..last.0]));
        let is_free = |prefix: &&str| {
            !prefix.ends_with(['.', ' '])
                && !prefix.is_empty()
                && !listed.iter().any(|name| name.eq_ignore_ascii_case(prefix))
        };
        let names = shortened.take(16).filter(is_free).take(2).chain([MISSING]);
        uris.extend(names.map(|name| trial.uri(&join(directory, name))));
    }
    require(!uris.is_empty(), "the root is a file with a query")?;
    for uri in uris {
        let (trial, shown) = (&mut trial.fresh(), uri.replace(&trial.root, "$R"));
        trial.expect_error(format_args!("stat {shown}"), trial.files.stat(&uri), Code::NOT_FOUND)?;
        let bytes = trial.files.open_reader(&uri).and_then(|reader| read(&reader, 0, 1));
        trial.expect_error(format_args!("read {shown}"), bytes, Code::NOT_FOUND)?;
        if !survey.directories.is_empty() {
            trial.expect_error(format_args!("list {shown}"), names(trial.files.list(&uri)), Code::NOT_FOUND)?;
        }
    }
    Ok(())
}

pub(super) fn files_and_directories_are_told_apart(trial: &mut Trial, survey: &Survey) -> Verdict {
    let (file, files) = (&survey.samples[0], trial.files);
    let (uri, is_flat) = (trial.uri(file), !trial.has_directories());
    let mut steps = vec![(format!("list $R/{file}"), names(files.list(&uri)).map(drop), is_flat)];
    // An archive that looks a whole path up does not see the file on the way.
    if !uri.contains('?') {
        steps.push((
            format!("stat $R/{}", join(file, MISSING)),
            files.stat(format!("{uri}/{MISSING}")).map(drop),
            true,
        ));
    }
    for (directory, _) in survey.directories.iter().rev().take(2) {
        let bytes = files.open_reader(trial.uri(directory)).and_then(|reader| read(&reader, 0, 1));
        steps.push((format!("read $R/{directory}"), bytes.map(drop), is_flat));
    }
    steps.into_iter().try_for_each(|(step, result, may_be_missing)| match result {
        Err(error) if may_be_missing && error.code() == Code::NOT_FOUND => Ok(()),
        // A web server cannot list.
        Err(error) if survey.directories.is_empty() && error.code() == Code::UNIMPLEMENTED => Ok(()),
        result => trial.fresh().expect_error(step, result, Code::FAILED_PRECONDITION),
    })
}
