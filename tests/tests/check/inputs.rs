//! `opdock check` on optional, `mut`, strided and scalar inputs, on the rules, and in a namespace.

use opdock_tests::manual::Session;
use opdock_tests::{c_plugin, rust_plugin};

use crate::command::check;

/// Each case that has to fail, in order, with a part of what it says happened.
const FAULTS: [(&str, &str); 17] = [
    ("ClaimsTooMuch/shapes", "the kernel gives a result, but the shape function says INVALID_ARGUMENT"),
    ("ClaimsWithoutOutputs/shapes", "the kernel gives a result, but the shape function says INVALID_ARGUMENT"),
    ("IgnoresLastStride/strides", "y[0, 1] is"),
    ("IgnoresStrides/strides", "y[1, 0] is"),
    ("KeepsScalar/reuse", "with another value for a scalar"),
    ("LacksABranch/numbers", "INTERNAL: unreachable"),
    ("MergesAxes/strides", "y[1, 0, 0] is"),
    ("MixesRows/batch", "for position 1 of axis 0 alone"),
    ("NeedsBias/optional", "SIGSEGV"),
    ("OverreadsBias/bounds", "with other bytes around the inputs"),
    ("Square/tangent", "0.75"),
    ("TakesOneBatchAxis/batch", "x is no matrix"),
    ("TakesOnePastTheEnd/bounds", "with other bytes around the inputs"),
    ("WidensFloat8/bounds", "with other bytes around the inputs"),
    ("WritesBetween/strides", "it writes between the elements of input x"),
    ("WritesPastMut/bounds", "4 bytes past the end of input x"),
    ("WritesToInput/inputs", "x[0, 0] is 0.0"),
];

#[test]
fn each_flaw_fails_the_check_that_is_about_it_with_a_command_that_makes_the_call() {
    let checked = check(c_plugin("flawed_inputs", &[]), &[]);
    let names = FAULTS.map(|(name, _)| format!("flawed.{name}"));
    checked.assert_failures(&names.each_ref().map(String::as_str));

    let folder = tempfile::tempdir().unwrap();
    let mended = c_plugin("flawed_inputs", &["-DMENDED"]);
    for (name, (_, actual)) in names.iter().zip(FAULTS) {
        let case = checked.case(name);
        assert!(case["actual"].as_str().unwrap().contains(actual), "{case:#}");
        let steps = case["reproduction"].as_array().unwrap().iter().map(|step| step.as_str().unwrap());
        let calls: Vec<_> = steps.filter_map(|step| Some(step.split_once(" run ")?.1)).collect();
        assert!(!calls.is_empty(), "{case:#}");
        for call in calls {
            let command = format!("opdock --plugin {} run {call}", mended.display());
            let output = Session::new(folder.path()).command(&command).output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            let is_refused = stderr.contains("the shapes differ") || stderr.contains("a bad index");
            assert!(output.status.success() || is_refused, "{command}: {stderr}");
        }
    }
}

#[test]
fn without_the_flaws_those_checks_pass() {
    let checked = check(c_plugin("flawed_inputs", &["-DMENDED"]), &[]);
    checked.assert_failures(&[]);
    for (name, _) in FAULTS {
        assert_eq!(checked.case(&format!("flawed.{name}"))["outcome"], "passed", "{name}");
    }
    assert_eq!(checked.case("flawed.SpreadGrad/ordinary")["outcome"], "passed");
}

#[test]
fn kernels_in_rust_pass_with_each_kind_of_input_and_rule() {
    let checked = check(rust_plugin("inputs"), &[]);
    checked.assert_failures(&[]);
    let cases = "Accumulate/batch Accumulate/gradient Mix/gradient Mix/optional Narrow/nan Negate/optional \
                 Negate/strides Power/numbers Power/tangent RowSums/strides Scribble/inputs Widen/types";
    for name in cases.split(' ') {
        assert_eq!(checked.case(&format!("inputs.{name}"))["outcome"], "passed", "{name}");
    }
}

#[test]
fn a_bare_name_means_the_op_of_the_plugin_even_if_a_standard_op_has_it_too() {
    let args = ["--only", "Square", "--only", "flawed.MixesRows", "--sample", "Square 3", "--skip", "MixesRows"];
    let checked = check(c_plugin("flawed_inputs", &[]), &args);
    checked.assert_failures(&["flawed.Square/tangent"]);
    assert_eq!(checked.names("not_exercised"), ["flawed.MixesRows/ordinary"]);
}

#[test]
fn a_resource_that_is_no_variable_comes_from_an_op_of_the_plugin() {
    let checked = check(rust_plugin("tables"), &[]);
    checked.assert_failures(&["Look/indices"]);
    assert_eq!(checked.case("Look/ordinary")["outcome"], "passed");
    assert!(checked.case("Look/indices")["actual"].as_str().unwrap().starts_with("INTERNAL: panicked: index"));
    assert!(checked.case("Look/indices")["reproduction"][0].as_str().unwrap().contains("run Table"));
}
