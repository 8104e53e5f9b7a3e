//! Random sequences of operations do to each filesystem what they do to a map of paths.

use std::cell::Cell;
use std::collections::BTreeMap;

use opdock_host::fs::{Capabilities, WriteMode};
use opdock_host::{Code, Host};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::fixture::Fixture;

#[derive(Clone, Copy, Debug)]
enum Verb {
    Write(WriteMode),
    CreateDir,
    CreateDirs,
    DeleteFile,
    DeleteDir,
    DeleteTree,
    Copy,
    Rename,
}

/// A file has text, and a directory has none.
type Tree = BTreeMap<String, Option<String>>;

#[derive(Clone)]
struct Model {
    tree: Tree,
    capabilities: Capabilities,
}

const CONFLICT: Code = Code::FAILED_PRECONDITION;

fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

fn check(condition: bool, code: Code) -> Result<(), Code> {
    if condition { Ok(()) } else { Err(code) }
}

impl Model {
    /// What is at a path whose parents are directories. With `may_create`, missing ones are made.
    fn find(&mut self, path: &str, may_create: bool) -> Result<Option<Option<String>>, Code> {
        for parent in parents(path) {
            check(may_create || self.tree.contains_key(parent), Code::NOT_FOUND)?;
            check(self.tree.entry(parent.into()).or_default().is_none(), CONFLICT)?;
        }
        Ok(self.tree.get(path).cloned())
    }

    fn source(&mut self, path: &str) -> Result<Option<String>, Code> {
        self.find(path, false)?.ok_or(Code::NOT_FOUND)
    }

    fn target(&mut self, path: &str) -> Result<Option<Option<String>>, Code> {
        self.find(path, self.capabilities.contains(Capabilities::IMPLICIT_PARENTS))
    }

    /// Removes a path and all below it, and gives them by the rest of their names.
    fn take(&mut self, path: &str) -> Tree {
        let is_within = |name: &String, _: &mut _| name == path || parents(name).any(|parent| parent == path);
        self.tree.extract_if(.., is_within).map(|(name, node)| (name[path.len()..].into(), node)).collect()
    }

    fn write(&mut self, path: &str, mode: WriteMode, text: &str) -> Result<(), Code> {
        // The host derives the modes that write in place from `REPLACE`.
        let can_write = |mode| self.capabilities.can_write(mode);
        check(can_write(mode) || (mode.is_in_place() && can_write(WriteMode::REPLACE)), Code::UNIMPLEMENTED)?;
        let old = self.target(path)?;
        check(old.is_none() || mode != WriteMode::CREATE_NEW, Code::ALREADY_EXISTS)?;
        check(old != Some(None), CONFLICT)?;
        let kept = old.flatten().filter(|_| mode == WriteMode::APPEND).unwrap_or_default();
        self.tree.insert(path.into(), Some(kept + text));
        Ok(())
    }

    /// After an error, the model is to be thrown away.
    fn apply(&mut self, verb: Verb, path: &str, other: &str) -> Result<(), Code> {
        match verb {
            Verb::Write(mode) => self.write(path, mode, other)?,
            Verb::CreateDir => {
                check(self.target(path)?.is_none(), Code::ALREADY_EXISTS)?;
                self.tree.insert(path.into(), None);
            }
            Verb::CreateDirs => drop(self.find(&format!("{path}/"), true)?),
            Verb::DeleteFile => check(self.source(path)?.is_some() && self.take(path).len() == 1, CONFLICT)?,
            Verb::DeleteDir => check(self.source(path)?.is_none() && self.take(path).len() == 1, CONFLICT)?,
            Verb::DeleteTree => drop((self.source(path)?, self.take(path))),
            Verb::Copy => {
                let text = self.source(path)?.ok_or(CONFLICT)?;
                self.write(other, WriteMode::REPLACE, &text)?;
            }
            Verb::Rename if path == other => drop(self.source(path)?),
            Verb::Rename => {
                let source = self.source(path)?;
                check(parents(other).all(|parent| parent != path), CONFLICT)?;
                check(self.target(other)?.is_none_or(|target| target.is_none() == source.is_none()), CONFLICT)?;
                check(self.take(other).len() <= 1, CONFLICT)?;
                let moved = self.take(path);
                self.tree.extend(moved.into_iter().map(|(rest, node)| (format!("{other}{rest}"), node)));
            }
        }
        Ok(())
    }
}

fn perform(host: &Host, root: &str, verb: Verb, path: &str, other: &str) -> opdock_host::Result<()> {
    let (files, uri, target) = (host.files(), format!("{root}/{path}"), format!("{root}/{other}"));
    match verb {
        Verb::Write(mode) => {
            let mut writer = files.open_writer(uri, mode)?;
            writer.append(other.as_bytes())?;
            writer.close()
        }
        Verb::CreateDir => files.create_dir(uri),
        Verb::CreateDirs => files.create_dirs(uri),
        Verb::DeleteFile => files.delete_file(uri),
        Verb::DeleteDir => files.delete_dir(uri),
        Verb::DeleteTree => files.delete_tree(uri),
        Verb::Copy => files.copy(uri, target),
        Verb::Rename => files.rename(uri, target),
    }
}

fn observe(host: &Host, root: &str) -> Tree {
    let read = |name: &str| String::from_utf8(host.files().read(format!("{root}/{name}")).unwrap()).unwrap();
    let entries = host.files().walk(root).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.name.to_string(), (!entry.metadata.is_dir()).then(|| read(&entry.name.to_string()))))
        .collect()
}

fn assert_follows_the_model(host: &Host, top: &str, cases: u32) {
    use Verb::*;
    let modes = [WriteMode::REPLACE, WriteMode::CREATE_NEW, WriteMode::TRUNCATE, WriteMode::APPEND].map(Write);
    let others = [
        Write(WriteMode::REPLACE),
        CreateDir,
        CreateDirs,
        CreateDirs,
        DeleteFile,
        DeleteDir,
        DeleteTree,
        Copy,
        Copy,
        Rename,
        Rename,
        Rename,
    ];
    // One name starts with the other, and sorts between that and its contents.
    let path = || prop::collection::vec(select(&["a", "a.b"]), 1..4).prop_map(|names| names.join("/"));
    let sequences = prop::collection::vec((select([&modes[..], &others].concat()), path(), path()), 1..40);
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let count = Cell::new(0);
    let outcome = TestRunner::new(config).run(&sequences, |sequence| {
        let root = format!("{top}{}", count.replace(count.get() + 1));
        host.files().create_dir(&root).unwrap();
        let mut model = Model { tree: Tree::new(), capabilities: host.files().capabilities(&root).unwrap() };
        for (verb, path, other) in &sequence {
            let mut next = model.clone();
            let expected = next.apply(*verb, path, other);
            let actual = perform(host, &root, *verb, path, other);
            // If the source of a rename is missing and its target is wrong too, either may be reported.
            let has_two_faults =
                matches!(verb, Rename) && model.clone().source(path).is_err() && model.clone().target(other).is_err();
            prop_assert!(
                actual.as_ref().map_err(|error| error.code()).copied() == expected
                    || (has_two_faults && actual.is_err()),
                "{verb:?} {path} {other} gave {actual:?}, not {expected:?}"
            );
            model = if expected.is_ok() { next } else { model };
            prop_assert_eq!(&observe(host, &root), &model.tree);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn the_local_filesystem_follows_the_model() {
    let fixture = Fixture::new(&[]);
    assert_follows_the_model(&fixture.host, fixture.path("").to_str().unwrap(), 100);
}

#[test]
fn memory_follows_the_model() {
    assert_follows_the_model(&Host::new(), "mem://", 300);
}

#[test]
fn several_operations_at_once_follow_the_model() {
    assert_follows_the_model(&Fixture::with_faults(&[], &[("concurrency", "4")]).host, "faulty://", 50);
}

#[test]
fn sqlar_follows_the_model() {
    let fixture = Fixture::new(&[]);
    assert_follows_the_model(&fixture.host, &fixture.archived(""), 50);
}

#[test]
fn scratch_and_what_the_host_derives_for_it_follow_the_model() {
    assert_follows_the_model(&Fixture::new(&[]).host, "scratch://", 300);
}
