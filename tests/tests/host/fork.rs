//! A host in a forked child, as in a data loader's worker.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use opdock_host::fs::WriteMode;
use opdock_host::{Code, Tensor};
use opdock_tests::assert_fails;

use crate::host;

#[test]
fn a_child_gets_new_threads_and_filesystems_and_leaves_inherited_writers_alone() {
    let (host, folder) = (host(), tempfile::tempdir().unwrap());
    let (files, path) = (host.files(), |name: &str| folder.path().join(name));
    let meet = host.prepare("Meet", &[], &[]).unwrap();
    meet.call(&[]).unwrap();
    files.write("mem://parent", "x").unwrap();
    files.write(path("input"), "data").unwrap();
    let reader = files.open_reader(path("input")).unwrap();
    let mut writers = [("replaced", WriteMode::REPLACE), ("appended", WriteMode::APPEND)]
        .map(|(name, mode)| files.open_writer(path(name), mode).unwrap());
    writers.iter_mut().for_each(|writer| writer.append(b"once").unwrap());
    let [replaced, appended] = writers;

    // SAFETY: the child uses only the host, which is made for that, and never returns into the test harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            // SAFETY: a timer changes no memory. It ends a child that hangs.
            unsafe { libc::alarm(60) };
            assert_eq!(meet.call(&[]).unwrap()[0], Tensor::scalar(true));
            assert_fails(files.stat("mem://parent"), Code::NOT_FOUND, &[]);
            files.write(path("child"), reader.read_all().unwrap()).unwrap();
            assert_fails(replaced.close(), Code::FAILED_PRECONDITION, &["forked"]);
            drop(appended);
        }));
        // SAFETY: ending the process is always allowed.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    let mut status = -1;
    // SAFETY: the child is ours, and `status` is valid for a write.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    assert_eq!(files.stat_if_exists(path("replaced")), Ok(None));
    replaced.close().and(appended.close()).unwrap();
    assert_eq!(
        ["replaced", "appended", "child"].map(|name| files.read(path(name)).unwrap()),
        [b"once", b"once", b"data"]
    );
}
