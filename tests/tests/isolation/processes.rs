//! The life of a child beside that of its parent: threads, forks, signals, and what is left afterwards.

#![allow(unsafe_code)]

use std::io::{BufRead, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Stdio;

use opdock_host::fs::WriteMode;
use opdock_host::{Code, DType, Tensor};
use opdock_tests::{assert_fails, example_kernels, example_sqlar, opdock, rust_plugin};

use crate::tensors::patterned;
use crate::{child_id, crashy, eventually, fail, floats, is_running, isolated};

/// Runs `body` in a forked process, where no other test is at work, and `meanwhile` in this one.
fn in_fork(body: impl FnOnce(), meanwhile: impl FnOnce()) {
    // SAFETY: the new process uses only hosts, which are made for that, and never returns into the test harness.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::alarm(100);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        meanwhile();
        let mut status = -1;
        libc::waitpid(process, &mut status, 0);
        assert_eq!(status, 0);
    }
}

fn count(folder: &str) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_child_outlives_the_thread_that_started_it_and_ends_with_the_last_use_of_its_plugin() {
    let (host, log) = std::thread::spawn(|| isolated([crashy()])).join().unwrap();
    let (child, op) = (child_id(&host), host.prepare("Fail", &[], &[]).unwrap());
    drop(host);
    assert_eq!(op.call(&[]).unwrap()[0], Tensor::scalar(child));
    drop(op);
    assert!(!std::path::Path::new(&format!("/proc/{child}")).exists());
    assert!(log.lock().unwrap().is_empty());
}

#[test]
fn a_child_that_hangs_ends_when_its_parent_is_killed() {
    let mut command = opdock();
    command.args(["--isolate", "run", "Fail", "--attr", "how=announce_and_hang", "--plugin"]).arg(crashy());
    let mut parent = command.stdout(Stdio::piped()).spawn().unwrap();
    let child = BufReader::new(parent.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
    assert!(is_running(child) && child != parent.id() as i32);
    parent.kill().and(parent.wait()).unwrap();
    eventually(|| !is_running(child));
}

#[test]
fn a_child_that_dies_between_calls_is_replaced_with_a_warning() {
    let (host, log) = isolated([crashy()]);
    let child = child_id(&host);
    // SAFETY: the process is this host's child.
    unsafe { libc::kill(child, libc::SIGKILL) };
    eventually(|| !std::path::Path::new(&format!("/proc/{child}")).exists());
    assert_ne!(child_id(&host), child);
    assert!(matches!(&log.lock().unwrap()[..], [line] if line.contains("'crashy' was killed by SIGKILL")));
}

#[test]
fn a_forked_process_gets_a_child_of_its_own_and_leaves_the_inherited_one_alone() {
    let (host, _) = isolated([crashy(), rust_plugin("relay")]);
    let (child, mut writer) =
        (child_id(&host), Some(host.files().open_writer("relay://file", WriteMode::REPLACE).unwrap()));
    writer.as_mut().unwrap().append(b"once").unwrap();
    let mut host = Some(host);
    let body = || {
        let host = host.take().unwrap();
        assert_ne!(child_id(&host), child);
        assert_fails(fail(&host, "abort", "compute"), Code::INTERNAL, &["SIGABRT"]);
        assert_fails(writer.take().unwrap().close(), Code::FAILED_PRECONDITION, &["forked"]);
        host.files().write("relay://other", "").unwrap();
    };
    in_fork(body, || {});
    writer.unwrap().close().unwrap();
    let host = host.unwrap();
    assert_eq!((child_id(&host), host.files().read("relay://file").unwrap()), (child, b"once".into()));
}

#[test]
fn a_large_result_that_a_forked_process_inherits_stays_as_it_was() {
    let ((host, _), x) = (isolated([example_kernels()]), floats(&vec![1.0; 300_000]));
    let scaled = |scale: f32| host.call("Affine", &[&x], &[("scale", scale.into())]).unwrap().one().unwrap();
    let (y, done) = (std::cell::Cell::new(Some(scaled(1.0))), tempfile::tempdir().unwrap());
    let body = || {
        eventually(|| done.path().join("done").exists());
        assert!(y.take().unwrap() == x);
    };
    in_fork(body, || {
        y.take().unwrap().as_mut_slice::<f32>().unwrap()[0] = 5.0;
        (0..3).for_each(|_| drop(scaled(2.0)));
        std::fs::write(done.path().join("done"), "").unwrap();
    });
}

#[test]
fn a_relative_path_follows_the_parents_working_directory() {
    let ((host, _), folders) = (isolated([example_sqlar()]), [(); 2].map(|()| tempfile::tempdir().unwrap()));
    let body = || {
        for folder in &folders {
            std::env::set_current_dir(folder).unwrap();
            host.files().write("sqlar://store.db!/file", "").unwrap();
        }
    };
    in_fork(body, || {});
    assert!(folders.iter().all(|folder| folder.path().join("store.db").exists()));
}

#[test]
fn a_steady_loop_reuses_its_shared_memory() {
    let ((host, _), x) = (isolated([example_kernels()]), patterned(DType::F32, 1 << 20));
    let body = || {
        let mut segments = std::collections::BTreeSet::new();
        for _ in 0..8 {
            let _y = host.call("Affine", &[&x], &[]).unwrap();
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            let inodes = maps.lines().filter(|line| line.contains("opdock-tensor")).map(|line| line.split(' ').nth(4));
            segments.insert(inodes.map(|inode| inode.unwrap().to_owned()).collect::<std::collections::BTreeSet<_>>());
        }
        assert_eq!(segments.len(), 1);
    };
    in_fork(body, || {});
}

#[test]
fn crashes_leave_no_descriptors_threads_or_processes_behind() {
    let ((host, _), x) = (isolated([crashy()]), patterned(DType::U8, 1 << 20));
    let body = || {
        let held = || (count("/proc/self/fd"), count("/proc/self/task"));
        let before = held();
        for _ in 0..25 {
            host.call("Scribble", &[&x, &Tensor::scalar(false)], &[]).unwrap();
            fail(&host, "segfault", "compute").unwrap_err();
        }
        eventually(|| held() == before);
        // SAFETY: waiting changes no memory, and any child that this process has is the host's.
        assert_eq!(unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) }, -1);
    };
    in_fork(body, || {});
}
