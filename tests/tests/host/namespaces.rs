//! Ops of one name from several libraries, or from several builds of one.

use std::fs;

use opdock_host::schema::Gradient;
use opdock_host::{Code, DType, Host, Tensor};
use opdock_tests::{assert_fails, c_plugin, example_kernels, load, rust_plugin};

use crate::{floats, host};

/// What `Shift` adds in a namespace.
fn step(host: &Host, namespace: &str) -> Tensor {
    let op = host.prepare(&format!("{namespace}.Shift"), &[DType::F32, DType::F64, DType::BOOL], &[]).unwrap();
    op.call_owned([floats(&[0.0]), Tensor::scalar(1.0), Tensor::scalar(false)]).unwrap().one().unwrap()
}

#[test]
fn a_bare_name_finds_an_op_until_it_is_ambiguous() {
    let host = host();
    load(&host, rust_plugin("inputs")).unwrap();
    let x = floats(&[1.0]);
    for name in ["inputs.Mix", "Inputs>Mix", "Mix"] {
        assert_eq!(host.op(name).unwrap().name, "inputs.Mix");
        assert_eq!((host.call(name, &[&x], &[]).unwrap()[0].clone(), host.kernels(name).len()), (x.clone(), 1));
    }
    load(&host.in_namespace("my_ops").unwrap(), rust_plugin("inputs")).unwrap();
    assert_fails(host.call("Mix", &[&x], &[]), Code::INVALID_ARGUMENT, &["inputs.Mix, my_ops.Mix"]);
    let renamed = host.op("MyOps>Mix").unwrap();
    assert!(matches!(&renamed.gradient, Gradient::Op { name, .. } if name == "my_ops.MixGrad"));
    assert_fails(host.op("my_ops.Mox"), Code::NOT_FOUND, &["did you mean 'my_ops.Mix'"]);
}

#[test]
fn an_op_without_a_namespace_keeps_its_name_beside_one_with() {
    let host = host();
    load(&host.in_namespace("other").unwrap(), example_kernels()).unwrap();
    assert_eq!(
        ["RmsNorm", "other.RmsNorm"].map(|name| host.op(name).unwrap().name.clone()),
        ["RmsNorm", "other.RmsNorm"]
    );
}

#[test]
fn a_rebuilt_library_runs_its_new_code_under_a_new_namespace() {
    let (host, folder) = (host(), tempfile::tempdir().unwrap());
    let (path, next) = (folder.path().join("libshift.so"), folder.path().join("next"));
    for (namespace, flag) in [("v1", "-DSTEP=1"), ("v2", "-DSTEP=2"), ("v3", "-DSTEP=3")] {
        fs::copy(c_plugin("inputs", &[flag]), &next).unwrap();
        fs::rename(&next, &path).unwrap();
        (0..2).for_each(|_| load(&host.in_namespace(namespace).unwrap(), &path).unwrap());
    }
    assert_eq!(["v1", "v2", "v3"].map(|name| step(&host, name)), [[1.0], [2.0], [3.0]].map(|step| floats(&step)));
    assert_fails(load(&host.in_namespace("v1").unwrap(), &path), Code::FAILED_PRECONDITION, &["a new namespace"]);
}

#[test]
fn a_namespace_is_a_name_in_lower_case() {
    for name in ["", "Llm", "a.b", "1st", "my-ops", "opdock"] {
        assert_fails(Host::new().in_namespace(name), Code::INVALID_ARGUMENT, &[&format!("'{name}'")]);
    }
}
