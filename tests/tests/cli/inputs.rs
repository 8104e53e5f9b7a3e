//! Optional, `mut` and `scalar` inputs, 8-bit floats, rules and namespaces.

use opdock_tests::rust_plugin;
use serde_json::json;

use crate::shell::Shell;

fn shell() -> Shell {
    Shell::with([rust_plugin("inputs")])
}

#[test]
fn optional_inputs_are_filled_in_order_or_named() {
    let shell = shell();
    for (inputs, y) in [("2", 2.0), ("2 5", 7.0), ("2 factor=5", 10.0), ("2 5 3", 21.0), ("factor=3 2 5", 21.0)] {
        assert_eq!(shell.output(&format!("run Mix {inputs}")), format!("y: float[]\n{y:?}\n"));
    }
    shell.fails("run Mix 1 2 3 4", 1, &["too many inputs", "bias: optional float"]);
    shell.fails("run Mix bias=1", 1, &["input 'x' is missing"]);
    shell.fails("run Mix 1 bias=1 bias=2", 1, &["'bias' is given twice"]);
}

#[test]
fn a_mut_input_comes_back_first_and_its_file_stays() {
    let shell = shell();
    assert_eq!(shell.output("run Scribble [1,2] false"), "x: float[2]\n[7.0, 7.0]\nsum: float[]\n3.0\n");
    assert_eq!(shell.output("run Negate [1] [2] --output b=b.npy"), "a: float[1]\n[-1.0]\n");
    for flags in ["", "--device CPU:0", ""] {
        assert_eq!(shell.output(&format!("run Accumulate b.npy [5] {flags}")), "total: float[1]\n[3.0]\n");
    }
    assert_eq!(shell.json("bench Accumulate b.npy [5] --json")["op"], "inputs.Accumulate");
    assert_eq!(shell.output("run inputs.Negate b.npy"), "a: float[1]\n[2.0]\n");
}

#[test]
fn a_scalar_is_a_plain_number() {
    let shell = shell();
    assert_eq!(shell.output("run Power [2.0] 3 0.5 true"), "y: float[1]\n[-4.0]\n");
    shell.fails("run Power [2.0] [3] 0.5 true", 1, &["'exponent'"]);
}

#[test]
fn floats_of_8_bits_are_typed_printed_and_stored() {
    let shell = shell();
    assert_eq!(shell.output("run Narrow [0.3,-448]"), "y: float8_e4m3fn[2]\n[0.3125, -448.0]\n");
    assert_eq!(shell.output("run Widen [0.3,nan]"), "y: float[2]\n[0.3125, nan]\n");
    // Only the other type holds this.
    assert_eq!(shell.output("run Widen [1024,inf]"), "y: float[2]\n[1024.0, inf]\n");
    for literal in ["500.0", "inf", "1e-9"] {
        shell.fails(&format!("run Widen {literal} --attr F=float8_e4m3fn"), 1, &["out of range for float8_e4m3fn"]);
    }
    shell.output("run Narrow [1.5] --output y.safetensors");
    assert_eq!(shell.output("run Widen y.safetensors"), "y: float[1]\n[1.5]\n");
    assert_eq!(shell.output("run Cast y.safetensors --attr DstT=float8_e5m2"), "y: float8_e5m2[1]\n[1.5]\n");
    shell.fails("run Narrow [1.5] --output y.npy", 1, &["float8_e4m3fn", "use .safetensors"]);
}

#[test]
fn ops_and_plugins_show_words_rules_and_namespaces() {
    let shell = shell();
    let power = shell.output("ops Power");
    let lines = [
        "inputs.Power(x: T, exponent: scalar int64, gain: scalar double, negate: scalar bool) -> (y: T)",
        "tangent   inputs.PowerSlope(tangent(x), x, exponent, gain, negate) -> (tangent(y))",
        "batch     one item is an element of x",
    ];
    assert!(lines.iter().all(|line| power.lines().any(|own| own == *line)), "{power}");
    let negate = shell.json("ops Negate --json");
    assert_eq!(negate["inputs"], json!(["a: mut strided float", "b: optional mut strided float"]));
    assert_eq!(
        [&negate["namespace"], &negate["attrs"], &negate["tangent"]],
        [&json!("inputs"), &json!([]), &json!(null)]
    );
    assert_eq!(shell.json("ops RowSums --json")["batch"], json!({ "x": 1 }));
    assert!(shell.output("plugins").contains("namespace    inputs\n"));
}
