//! A panic in any callback is an error with the plugin's name and the text, and the next call works.
//!
//! <https://github.com/pola-rs/polars/pull/13329>

use opdock_host::{Code, Host, Tensor};
use opdock_tests::{assert_fails, load, rust_plugin};

const REPORT: [&str; 2] = ["plugin 'panicky'", "panicked: boom"];

fn host() -> Host {
    let host = Host::builder().threads(2).build();
    load(&host, rust_plugin("panicky")).unwrap();
    host
}

#[test]
fn a_panic_in_init_registers_nothing() {
    let host = Host::new();
    assert_fails(
        load(&host, rust_plugin("panicky_init")),
        Code::INTERNAL,
        &["plugin 'panicky_init'", "panicked: boom"],
    );
    assert!(host.ops().is_empty() && host.kernels("Half").is_empty());
}

#[test]
fn a_panic_in_a_kernel_fails_only_that_call() {
    let host = host();
    let call = |within: &str| host.call("Panic", &[], &[("within", within.into())]);
    for within in ["create", "compute", "task", "update"] {
        assert_fails(call(within), Code::INTERNAL, &REPORT);
        assert_eq!(call("").unwrap()[0], Tensor::scalar(1.0_f32));
    }
    assert_fails(host.infer_shapes("Panic", &[], &[("within", "shape".into())]), Code::INTERNAL, &REPORT);
    assert_fails(call("payload"), Code::INTERNAL, &["plugin 'panicky'", "panicked"]);
    drop(host.prepare("Panic", &[], &[("within", "destroy".into())]).unwrap());
    assert!(call("").is_ok());
}

#[test]
fn a_panic_in_a_filesystem_fails_only_that_operation() {
    let host = host();
    let files = host.files();
    let use_all = |uri: &str| {
        files.stat(uri)?;
        files.list(uri)?.try_for_each(|entry| entry.map(drop))?;
        files.read(uri)?;
        files.write(uri, "x")
    };
    for within in ["stat", "list", "next", "size", "read", "append", "close"] {
        assert_fails(use_all(&format!("panic://{within}")), Code::INTERNAL, &REPORT);
        use_all("panic://never").unwrap();
    }
    assert_fails(files.stat("stillborn://x"), Code::INTERNAL, &REPORT);
}
