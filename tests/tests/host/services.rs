//! What a kernel gets from the host: threads, scratch memory, cancellation, the log and files.

use opdock_host::{Cancellation, Code, Context, Host, Tensor};
use opdock_tests::{assert_fails, load, rust_plugin};

use crate::{host, logged_host};

#[test]
fn parallel_for_uses_as_many_threads_as_the_host_has() {
    assert_eq!(host().call("Meet", &[], &[]).unwrap()[0], Tensor::scalar(true));
    let alone = Host::builder().threads(1).build();
    load(&alone, rust_plugin("sampler")).unwrap();
    assert_eq!(alone.call("Meet", &[], &[]).unwrap()[0], Tensor::scalar(false));
}

#[test]
fn nested_loops_from_several_callers_visit_each_item_once() {
    let op = host().prepare("Visit", &[], &[]).unwrap();
    let once = Tensor::from_vec(&[101, 101], vec![1; 101 * 101]).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..20).for_each(|_| assert!(op.call(&[]).unwrap()[0] == once)));
        }
    });
}

#[test]
fn a_running_call_can_be_cancelled() {
    let ((host, log), cancellation) = (logged_host(), Cancellation::default());
    let (op, context) =
        (host.prepare("Spin", &[], &[]).unwrap(), Context::new().with_cancellation(cancellation.clone()));
    std::thread::scope(|scope| {
        let call = scope.spawn(|| op.call_in(&context, &[]));
        while log.lock().unwrap().is_empty() && !call.is_finished() {
            std::thread::yield_now();
        }
        cancellation.cancel();
        assert_fails(call.join().unwrap(), Code::CANCELLED, &["Spin"]);
    });
    assert_fails(op.call_in(&context, &[]), Code::CANCELLED, &["Spin"]);
    assert_eq!(*log.lock().unwrap(), ["sampler: spinning"]);
}

#[test]
fn a_kernel_reaches_the_hosts_files() {
    let host = host();
    let shout = |uri: &str| host.call("Shout", &[&Tensor::from_strings(&[], [uri]).unwrap()], &[]);
    host.files().write("mem://note", "quiet").unwrap();
    shout("mem://note").unwrap();
    assert_eq!(host.files().read("mem://note").unwrap(), b"QUIET");
    assert_fails(shout("mem://other"), Code::NOT_FOUND, &["Shout", "cannot read 'mem://other'"]);
}
