//! A local move between two devices, which acts like a rename.

#![cfg(target_os = "linux")]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::time::SystemTime;

use opdock_host::Code;
use opdock_tests::{assert_fails, build_dir};

use crate::fixture::Fixture;

/// A folder on the disk and one in memory.
fn on_two_devices(here: &[&str], there: &[&str]) -> (Fixture, Fixture) {
    let here = Fixture::inside(tempfile::tempdir_in(build_dir()).unwrap(), here, &[]);
    let there = Fixture::inside(tempfile::tempdir_in("/dev/shm").unwrap(), there, &[]);
    let device = |fixture: &Fixture| fixture.path("").metadata().unwrap().dev();
    assert_ne!(device(&here), device(&there), "/dev/shm has to be a device of its own");
    (here, there)
}

#[test]
fn a_tree_keeps_its_links_permissions_and_times() {
    let tree = ["d/again=1", "d/dangling>gone", "d/e/up>..", "d/empty/", "d/f=1", "d/link>f"];
    let (here, there) = on_two_devices(&tree[1..], &["d/"]);
    fs::hard_link(here.path("d/f"), here.path("d/again")).unwrap();
    let modes = [("d/f", 0o666), ("d/e", 0o555), ("d/empty", 0o777), ("d", 0o710)];
    for (name, mode) in modes {
        File::open(here.path(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        fs::set_permissions(here.path(name), Permissions::from_mode(mode)).unwrap();
    }
    let mut last = None;
    let transfer = here.host.transfer().with_progress(|done, all| last = Some((done, all)));
    transfer.rename(here.path("d/"), there.path("d/")).unwrap();
    assert_eq!((here.tree(), last), (Vec::new(), Some((2, 2))));
    assert_eq!(there.tree(), tree);
    let found = |name| there.path(name).metadata().unwrap();
    assert_eq!(found("d/f").ino(), found("d/again").ino());
    for (name, mode) in modes {
        assert_eq!((found(name).mode() & 0o7777, found(name).mtime()), (mode, 0), "{name}");
    }
    fs::set_permissions(there.path("d/e"), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn every_pair_of_source_and_target_ends_as_it_does_on_one_device() {
    let sources = ["s/d/x=1", "s/dangling>gone", "s/f=2", "s/to_dir>d", "s/to_file>f"];
    let targets = ["t/dangling>gone", "t/empty/", "t/f=3", "t/full/y=4", "t/to_dir>empty", "t/to_file>f"];
    let (here, there) = on_two_devices(&[], &[]);
    for from in ["d", "d/", "dangling", "f", "f/", "to_dir", "to_dir/", "to_file", "missing"] {
        for to in ["new", "new/", "missing/new", "dangling", "empty", "f", "f/x", "full", "to_dir", "to_file"] {
            let [near, far] = [&here, &there].map(|other| {
                sources.iter().for_each(|entry| here.add(entry));
                targets.iter().for_each(|entry| other.add(entry));
                let outcome = here.files().rename(here.path("s").join(from), other.path("t").join(to));
                let trees = [here.tree(), there.tree()].concat();
                [here.path("s"), other.path("t")].iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());
                (outcome.map_err(|error| error.code()), trees)
            });
            assert_eq!(far, near, "{from} to {to}");
        }
    }
}

#[test]
fn a_move_that_cannot_be_completed_changes_neither_side() {
    let (here, there) = on_two_devices(&[], &["d/f=1"]);
    for entry in ["d/f=2", "d/new=3"] {
        let transfer = here.host.transfer().with_progress(|done, _| {
            if done == 1 {
                there.add(entry)
            }
        });
        assert_fails(transfer.rename(there.path("d"), here.path("d")), Code::ABORTED, &["nothing was moved"]);
    }
    assert_eq!(there.tree(), ["d/f=2", "d/new=3"]);
    let _socket = UnixListener::bind(there.path("d/socket")).unwrap();
    assert_fails(here.files().rename(there.path("d"), here.path("d")), Code::FAILED_PRECONDITION, &["'socket'"]);
    assert!(here.tree().is_empty() && there.path("d/f").exists());
}
