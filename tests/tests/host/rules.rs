//! What ops declare of their inputs and derivatives, and how a rule is applied to a call.

use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_host::schema::{RuleKind, Source, Wiring};
use opdock_host::{Cause, Code, DType, Host, Result, Tensor, f8e5m2};
use opdock_plugin_api::OpBuilder;
use opdock_plugin_api::prelude::{Device, Input, InputMut, KernelBuilder, Plugin, Strided};
use opdock_tests::{assert_fails, c_plugin, compile_plugin, host_with, load, root, rust_plugin};

const F32: DType = DType::F32;

fn declare(change: impl FnOnce(&mut OpBuilder) -> &mut OpBuilder) -> Result<Host> {
    let host = Host::new();
    host.link("declared", |plugin| {
        change(plugin.op("Own").input("x: mut float").input("w: float").output("y: float"));
        plugin.op("Slope").input("seed: float").input("w: float").output("slope: float");
        plugin.op("Curve").input("a: float").input("b: float").input("c: float").output("d: float").output("e: float");
        Ok(())
    })?;
    Ok(host)
}

fn wire(host: &Host, kind: RuleKind, op: &str, inputs: &[&[DType]]) -> Result<Wiring> {
    let schema = host.op(op)?;
    host.wire(kind, &schema, &schema.resolve_grouped(inputs, &[])?)
}

#[test]
fn a_declaration_that_makes_no_sense_fails_the_load() {
    type Change = fn(&mut OpBuilder) -> &mut OpBuilder;
    let cases: [(Change, &str); 17] = [
        (|op| op.input("a: strided mut float"), "in the order optional, mut, strided, scalar"),
        (|op| op.input("a: scalar float"), "one int64, double or bool"),
        (|op| op.input("a: mut scalar int64"), "cannot be mut or strided"),
        (|op| op.input("a: mut string"), "cannot be mut or strided"),
        (|op| op.attr("N: int").input("a: optional N * float"), "a list cannot be optional"),
        (|op| op.output("a: mut float"), "only an input"),
        (|op| op.output("x_out: float"), "'x_out' is used twice"),
        (|op| op.batch(&[("x", 1), ("y", 1)]), "the name of an input"),
        (|op| op.batch(&[("x", 1), ("x", 2)]), "named twice"),
        (|op| op.batch(&[("w", 1)]), "leaves out 'x'"),
        (|op| op.batch(&[("x", 0)]).stateful(), "not independent"),
        (|op| op.tangent("Slope", &["x", "w"], &["y"]), "takes no tangent"),
        (|op| op.tangent("Slope", &["grad(y)", "w"], &["y"]), "cannot take grad"),
        (|op| op.tangent("Slope", &["tangent(x)", "w"], &["w"]), "the name of an output"),
        (|op| op.tangent("Slope", &["tangent(x)"], &["y"]), "does not fit Slope"),
        (|op| op.tangent("Slope", &["tangent(x)", "w"], &["y"]).not_differentiable(), "not differentiable"),
        (|op| op.gradient("Slope", &["grad(y)", "changed(w)"], &["x"]), "the name of a mut input"),
    ];
    for (change, cause) in cases {
        assert_fails(declare(change), Code::INVALID_ARGUMENT, &["Own", cause]);
    }
    assert_fails(load(&Host::new(), c_plugin("inputs", &["-DFLAGS=64"])), Code::INVALID_ARGUMENT, &["0x40", "upgrade"]);
}

#[test]
fn a_type_attr_may_have_the_name_of_one_of_the_words() {
    let host = declare(|op| op.attr("scalar: type").input("a: scalar").input("b: optional scalar")).unwrap();
    let inputs = &host.op("Own").unwrap().inputs[2..];
    assert_eq!(
        inputs.iter().map(|arg| (arg.is_scalar, arg.is_optional)).collect::<Vec<_>>(),
        [(false, false), (false, true)]
    );
}

#[test]
fn a_kernel_whose_parameters_claim_more_than_the_schema_gives_is_not_created() {
    let cpu = || KernelBuilder::new("Own", Device::CPU);
    for (spec, kernel, cause) in [
        ("x: float", cpu().compute(|_: InputMut<f32>| Ok(())), "is not mut"),
        ("x: strided float", cpu().compute(|_: Input<f32>| Ok(())), "has to be a Strided"),
        ("x: mut strided float", cpu().compute(|_: InputMut<f32>| Ok(())), "has to be a StridedMut"),
        ("x: optional float", cpu().compute(|_: Strided<f32>| Ok(())), "has to be an Option"),
    ] {
        let host = Host::new();
        let register = |plugin: &mut Plugin| {
            plugin.op("Own").input(spec);
            plugin.kernel(kernel)
        };
        host.link("own", register).unwrap();
        assert_fails(host.prepare("Own", &[F32], &[]), Code::INTERNAL, &["'x'", cause]);
    }
}

#[test]
fn an_absent_input_is_passed_on_as_absent_and_its_gradient_is_dropped() {
    let wiring = wire(&host_with([rust_plugin("inputs")]), RuleKind::Gradient, "Mix", &[&[F32], &[], &[F32]]).unwrap();
    assert_eq!(wiring.inputs, [Source::Seed(0), Source::Input(0), Source::Input(1)]);
    assert_eq!(wiring.signature.inputs, [vec![F32], vec![F32], vec![], vec![F32]]);
    assert_eq!(wiring.outputs, [Some(0), None, Some(1)]);
}

#[test]
fn a_float_input_that_the_rule_leaves_out_is_an_error_and_an_integer_is_not() {
    let host = host_with([rust_plugin("inputs")]);
    for kind in [RuleKind::Gradient, RuleKind::Tangent] {
        let wiring = wire(&host, kind, "Power", &[&[F32], &[DType::I64], &[DType::F64], &[DType::BOOL]]).unwrap();
        assert_eq!([0, 1, 3].map(|input| wiring.check_covers(input)), [Ok(()), Ok(()), Ok(())]);
        assert_fails(
            wiring.check_covers(2),
            Code::UNIMPLEMENTED,
            &["inputs.Power", &format!("no {kind} for input 'gain'")],
        );
    }
    let undeclared = wire(&host, RuleKind::Gradient, "Scribble", &[&[F32], &[DType::BOOL]]);
    assert_fails(undeclared, Code::UNIMPLEMENTED, &["inputs.Scribble declares no gradient"]);
}

#[test]
fn a_rule_tells_a_mut_input_before_the_call_from_after_it() {
    let host = declare(|op| op.gradient("Curve", &["grad(x)", "x", "changed(x)"], &["x", "w"])).unwrap();
    let wiring = wire(&host, RuleKind::Gradient, "Own", &[&[F32], &[F32]]).unwrap();
    assert_eq!(wiring.inputs, [Source::Seed(0), Source::Input(0), Source::Result(0)]);
}

#[test]
fn a_tangent_follows_from_the_gradient_of_the_gradient() {
    let host = Host::new();
    let register = |plugin: &mut Plugin| {
        plugin.op("Own").input("x: float").output("y: float").gradient("Slope", &["grad(y)", "x"], &["x"]);
        let slope = plugin.op("Slope").input("dy: float").input("x: float").output("dx: float");
        slope.gradient("Curve", &["grad(dx)", "dy", "x"], &["dy", "x"]);
        plugin.op("Curve").input("a: float").input("b: float").input("c: float").output("d: float").output("e: float");
        Ok(())
    };
    host.link("own", register).unwrap();
    let wiring = wire(&host, RuleKind::Tangent, "Own", &[&[F32]]).unwrap();
    assert_eq!(wiring.inputs, [Source::Seed(0), Source::ZerosLikeResult(0), Source::Input(0)]);
    assert_eq!((&*wiring.op.name, &wiring.outputs[..]), ("Curve", &[Some(0), None][..]));
    let shallow = wire(&host, RuleKind::Tangent, "Slope", &[&[F32], &[F32]]);
    assert_fails(shallow, Code::UNIMPLEMENTED, &["Slope declares no tangent", "Curve has no gradient"]);
}

#[test]
fn a_plugin_for_abi_1_0_is_given_no_float_of_8_bits() {
    let old_headers = format!("-iquote{}", root().join("tests/frozen/abi-1.0/include").display());
    let source = [root().join("tests/plugins/c/passthrough.c")];
    let x = Tensor::scalar(f8e5m2::from_f32(1.5));
    let call = |flags: &[&str]| {
        host_with([compile_plugin("cc", "passthrough", &source, flags)]).call("Passthrough", &[&x], &[])
    };
    assert_eq!(call(&[]).unwrap()[0], x);
    let error = call(&[&old_headers]).unwrap_err();
    assert!(error.cause() == Some(Cause::NoKernel) && error.message().contains("ABI 1.0"), "{error}");
}

#[test]
fn a_kernel_for_abi_1_0_is_not_chosen_for_another_plugins_op_with_strides() {
    let old_headers = format!("-iquote{}", root().join("tests/frozen/abi-1.0/include").display());
    let host = host_with([compile_plugin(
        "cc",
        "sum",
        &[root().join("tests/plugins/c/sum.c")],
        &[&old_headers, "-DKERNEL_ONLY"],
    )]);
    let declare = |plugin: &mut Plugin| {
        plugin.op("Sum").input("a: strided float").input("b: float").output("c: float");
        Ok(())
    };
    host.link("own", declare).unwrap();
    assert_fails(host.prepare("Sum", &[F32, F32], &[]), Code::NOT_FOUND, &["no kernel", "ABI 1.0"]);
}

#[test]
fn a_shape_function_that_asks_for_no_value_does_not_run_again_for_another() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let host = Host::new();
    let register = |plugin: &mut Plugin| {
        plugin.op("Own").input("seed: scalar int64").shape(|_| {
            RUNS.fetch_add(1, Ordering::Relaxed);
            Ok(vec![])
        });
        plugin.kernel(KernelBuilder::new("Own", Device::CPU).compute(|_: i64| Ok(())))
    };
    host.link("own", register).unwrap();
    (0..20_i64).for_each(|seed| drop(host.call("Own", &[&Tensor::scalar(seed)], &[]).unwrap()));
    assert_eq!(RUNS.load(Ordering::Relaxed), 1);
}

#[test]
fn the_states_of_stateful_ops_have_a_limit_that_is_an_error() {
    let host = host_with([c_plugin("inputs", &[])]);
    let tick = |id: i64| host.call("Tick", &[], &[("id", id.into())]).map(|outputs| outputs[0].clone());
    (0..1 << 16).for_each(|id| drop(tick(id).unwrap()));
    assert_fails(tick(-1), Code::RESOURCE_EXHAUSTED, &["in_c.Tick", "65536 states", "scalar input"]);
    assert_eq!(tick(0), Ok(Tensor::scalar(2_i64)));
}
