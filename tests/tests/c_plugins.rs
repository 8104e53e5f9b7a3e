//! Kernels in C: the example, the manual's, and each part of `opdock_plugin.h`.

mod observed;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use observed::{assert_refused, assert_sums, logging_host};
use opdock_host::schema::{Gradient, GradientInput};
use opdock_host::{AttrValue, Code, DType, Host, LogLevel, Shape, Tensor, TensorSpec};
use opdock_tests::{assert_fails, build_dir, c_plugin, example_c, host_with, load, manual, root, succeed};

#[test]
fn hard_swish_matches_its_definition_in_both_types() {
    let host = host_with([example_c()]);
    let x = [f64::NEG_INFINITY, -3.0, -1.5, 0.0, 1.5, 3.0, 7.0, f64::INFINITY];
    let expected = [0.0, 0.0, -0.375, 0.0, 1.125, 3.0, 7.0, f64::INFINITY];
    let hard_swish = |x: Tensor| host.call("HardSwish", &[&x], &[]).unwrap().into_iter().next().unwrap();
    let y = hard_swish(Tensor::from_slice(&[2, 4], &x).unwrap());
    assert_eq!((y.dims(), y.as_slice::<f64>().unwrap()), (&[2, 4][..], &expected[..]));
    let y = hard_swish(Tensor::from_slice(&[8], &x.map(|v| v as f32)).unwrap());
    assert_eq!(y.as_slice::<f32>().unwrap(), expected.map(|v| v as f32));
    assert!(hard_swish(Tensor::scalar(f32::NAN)).scalar::<f32>().unwrap().is_nan());
    assert_eq!(hard_swish(Tensor::zeros(DType::F32, &[3, 0]).unwrap()).dims(), [3, 0]);
    assert_fails(host.call("HardSwish", &[&Tensor::scalar(1i32)], &[]), Code::INVALID_ARGUMENT, &["HardSwish"]);
}

#[test]
fn hard_swish_reuses_only_an_input_that_is_given_up() {
    let op = host_with([example_c()]).prepare("HardSwish", &[DType::F32], &[]).unwrap();
    let x = Tensor::from_slice(&[2], &[-1.5f32, 1.5]).unwrap();
    let address = x.as_ptr();
    assert_ne!(op.call(&[&x]).unwrap()[0].as_ptr(), address);
    let y = op.call_owned(vec![x]).unwrap();
    assert_eq!((y[0].as_ptr(), y[0].as_slice::<f32>().unwrap()), (address, &[-0.375, 1.125][..]));
}

#[test]
fn hard_swish_has_the_shape_of_its_input() {
    let host = host_with([example_c()]);
    for shape in [Shape::new([Some(2), None]), Shape::scalar(), Shape::unknown()] {
        let specs = [TensorSpec::new(DType::F32, shape)];
        assert_eq!(host.infer_shapes("HardSwish", &specs, &[]).unwrap(), specs);
    }
}

#[test]
fn a_plugin_writes_a_temporary_file_through_the_host_while_it_loads() {
    let (host, log) = logging_host();
    load(&host, c_plugin("temp_file", &[])).unwrap();
    let path = &log.at(LogLevel::INFO)[0];
    let contents = fs::read_to_string(path).unwrap();
    fs::remove_file(path).unwrap();
    assert_eq!(contents, "written from C");
    assert_eq!(Path::new(path).parent().unwrap(), std::env::temp_dir());
    assert_sums(&host, "Sum");
}

fn text(outputs: opdock_host::Result<opdock_host::Outputs>) -> String {
    String::from_utf8(outputs.unwrap()[0].strings().unwrap().next().unwrap().into()).unwrap()
}

#[test]
fn getters_read_attributes_and_their_defaults() {
    let host = host_with([c_plugin("builders", &[])]);
    let mut attrs = vec![("t", DType::F64.into()), ("shape", Shape::new([2, 3]).into())];
    attrs.extend([("tensor", Tensor::scalar(9.0f64).into()), ("body", AttrValue::Function("exp".into()))]);
    assert_eq!(text(host.call("Describe", &[], &attrs)), "i=-7 f=0.5 b=1 s=hi double=1 rank=2 exp(9) count=3 last=3");
    attrs.extend([("s", "".into()), ("items", Vec::<i64>::new().into())]);
    assert_eq!(text(host.call("Describe", &[], &attrs)), "i=-7 f=0.5 b=1 s= double=1 rank=2 exp(9) count=0 last=0");
}

#[test]
fn a_getter_of_the_wrong_kind_or_name_fails_with_the_whole_message() {
    let host = host_with([c_plugin("builders", &[])]);
    let misread = |name: &str, message: &str| {
        assert_fails(host.call("Misread", &[], &[("name", name.into())]), Code::INTERNAL, &["Misread", message]);
    };
    misread("name", "attr 'name' is string, but the plugin reads it as float");
    misread("items", "attr 'items' is a list of float, but the plugin reads it as float");
    // These lengths lie on both sides of the buffer in `opdock_fail`.
    for length in (230..240).chain([1000]) {
        let name = "n".repeat(length);
        misread(&name, &format!("the op has no attr '{name}'"));
    }
}

#[test]
fn an_output_modelled_on_an_input_that_is_not_there_fails() {
    let host = host_with([c_plugin("builders", &[])]);
    for op in ["OverreachLike", "OverreachReusing"] {
        assert_fails(host.call(op, &[&Tensor::scalar(1.0f32)], &[]), Code::INTERNAL, &["input 1, but the call has 1"]);
    }
}

#[test]
fn constraints_and_priority_choose_among_kernels() {
    let host = host_with([c_plugin("builders", &[])]);
    let choose = |a, b| {
        let [a, b] = [a, b].map(|dtype| Tensor::zeros(dtype, &[]).unwrap());
        text(host.call("Choose", &[&a, &b], &[]))
    };
    assert_eq!(choose(DType::F32, DType::I32), "special");
    assert_eq!(choose(DType::F64, DType::I32), "special");
    assert_eq!(choose(DType::I32, DType::I32), "general");
    assert_eq!(choose(DType::F32, DType::F64), "general");
}

#[test]
fn flags_gradients_and_host_memory_reach_the_registry() {
    let host = host_with([c_plugin("builders", &[])]);
    let describe = host.op("Describe").unwrap();
    assert!(describe.is_stateful && describe.gradient == Gradient::NotDifferentiable);
    let gradient = Gradient::Op { name: "ChooseGrad".into(), inputs: vec![GradientInput::Input(1)], outputs: vec![0] };
    assert_eq!(host.op("Choose").unwrap().gradient, gradient);
    assert_eq!(host.kernels("Choose")[0].host_memory, ["b"]);
}

#[test]
fn a_builder_that_overflows_fails_the_load() {
    let host = host_with([c_plugin("builders", &["-DINPUTS=64", "-DCONSTRAINTS=64"])]);
    assert_eq!(host.op("Wide").unwrap().inputs.len(), 64);
    for (flag, message) in [("-DINPUTS=65", "Wide has 65 inputs"), ("-DCONSTRAINTS=99", "Choose has 99 type")] {
        assert_refused(&Host::new(), &c_plugin("builders", &[flag]), Code::INVALID_ARGUMENT, &[message, "holds 64"]);
    }
}

/// The first block of code in `language` in the manual's page on C.
fn manual_block(language: &str) -> String {
    manual::blocks("c.md").into_iter().find(|block| block.language == language).unwrap().text
}

#[test]
fn the_manuals_kernel_takes_at_most_forty_lines_and_runs_as_shown() {
    let source = manual_block("c");
    assert!(source.lines().count() <= 40);
    let folder = tempfile::tempdir_in(build_dir()).unwrap();
    fs::write(folder.path().join("leaky.c"), source).unwrap();
    symlink(root().join("include"), folder.path().join("include")).unwrap();
    for (compiler, standard) in [("cc", "-std=c99"), ("c++", "-std=c++17")] {
        let strict = [standard, "-Wall", "-Wextra", "-pedantic", "-Werror", "-O2", "-c", "-Iinclude", "leaky.c"];
        succeed(Command::new(compiler).args(strict).current_dir(&folder));
    }

    let mut shell = manual::Session::new(folder.path()).command(&manual_block("sh"));
    let printed = String::from_utf8(succeed(&mut shell).stdout).unwrap();
    assert!(printed.contains("[-0.5, 3"), "{printed}");
}
