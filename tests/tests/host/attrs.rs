//! Attributes on their way from a caller to a kernel.

use opdock_host::{AttrValue, Code, DType, Host, Result, Shape, Tensor};
use opdock_tests::assert_fails;

use crate::{floats, host};

fn echo(host: &Host, kind: &str, value: impl Into<AttrValue>) -> Result<String> {
    let text = host.call(&format!("Echo{kind}"), &[], &[("value", value.into())])?.one()?;
    Ok(String::from_utf8(text.strings()?.next().unwrap().into()).unwrap())
}

/// <https://github.com/jax-ml/jax/issues/24160>
#[test]
fn every_kind_arrives_alone_in_a_list_and_as_an_empty_list() {
    let host = host();
    let kinds: [(&str, AttrValue, &str); 8] = [
        ("Int", i64::MIN.into(), "-9223372036854775808"),
        ("Float", 0.1.into(), "0.1"),
        ("Bool", true.into(), "true"),
        ("String", "a\0é".into(), r#""a\0é""#),
        ("Type", DType::BF16.into(), "bfloat16"),
        ("Shape", Shape::new([Some(2), None]).into(), "Shape(Some([Some(2), None]))"),
        ("Tensor", floats(&[1.0, 2.0]).into(), "float[2]"),
        ("Func", AttrValue::Function("body".into()), r#"FunctionName("body")"#),
    ];
    for (kind, value, text) in kinds {
        assert_eq!(echo(&host, kind, value.clone()).unwrap(), text);
        assert_eq!(echo(&host, &format!("{kind}List"), vec![value; 2]).unwrap(), format!("[{text}, {text}]"));
        assert_eq!(echo(&host, &format!("{kind}List"), AttrValue::List(Vec::new())).unwrap(), "[]");
    }
    assert_eq!(echo(&host, "IntList", [1, 2, 3]).unwrap(), "[1, 2, 3]");
    assert_eq!(echo(&host, "Shape", Shape::unknown()).unwrap(), "Shape(None)");
    assert_eq!(echo(&host, "Float", 2).unwrap(), "2.0");
}

#[test]
fn a_bad_attr_names_the_op_the_attr_and_both_types() {
    let (host, code) = (host(), Code::INVALID_ARGUMENT);
    assert_fails(echo(&host, "IntList", 1.5), code, &["EchoIntList", "'value'", "expected list(int), but got float"]);
    assert_fails(echo(&host, "IntList", [1.5]), code, &["expected list(int), but got list(float)"]);
    assert_fails(echo(&host, "Int", "7"), code, &["expected int, but got string"]);
    assert_fails(echo(&host, "SmallInt", 1_i64 << 40), code, &["EchoSmallInt", "'value'", "out of range"]);
    assert_fails(echo(&host, "String", AttrValue::String(vec![0xff])), code, &["'value'", "not UTF-8"]);
    assert_fails(echo(&host, "Misread", 1), Code::INTERNAL, &["declared as int but read as string"]);
    assert_fails(host.call("EchoInt", &[], &[]), code, &["EchoInt needs the attr 'value: int'"]);

    let x = floats(&[1.0]);
    assert_fails(
        host.call("Affine", &[&x], &[("scael", 1.into())]),
        code,
        &["no attr 'scael'", "did you mean 'scale'"],
    );
    assert_fails(host.call("Affine", &[&x], &[("scale", 1.into()), ("scale", 2.into())]), code, &["twice"]);
    assert_fails(
        host.call("Affine", &[&x], &[("T", DType::F64.into())]),
        code,
        &["'x'", "it is float, but T is double"],
    );
    assert_fails(
        host.call("Affine", &[&Tensor::scalar(1)], &[]),
        code,
        &["'x'", "int32 is not one of {float, double}"],
    );
}

#[test]
fn calls_by_name_with_many_different_attrs_each_get_their_own() {
    let (host, x) = (host(), floats(&[1.0]));
    for scale in (0..3000).chain(0..3000) {
        let attrs = [(if scale % 2 == 0 { "scale" } else { "shift" }, (scale / 2).into())];
        assert_eq!(host.call("Affine", &[&x], &attrs).unwrap()[0], floats(&[(scale / 2 + scale % 2) as f32]));
    }
}

#[test]
fn a_user_need_not_quote_a_string_or_bracket_a_list() {
    let host = host();
    let parse = |kind: &str, text| host.op(&format!("Echo{kind}")).unwrap().parse_attr("value", text);
    assert_eq!(parse("String", "it's plain"), Ok("it's plain".into()));
    assert_eq!(parse("StringList", "a, 'b c'"), Ok(["a", "b c"].into()));
    assert_eq!(parse("IntList", "1,-2"), Ok([1, -2].into()));
    assert_eq!(parse("Type", "float32"), Ok(DType::F32.into()));
    assert_eq!(parse("Shape", "[?, 3]"), Ok(Shape::new([None, Some(3)]).into()));
    assert_fails(
        parse("Int", "1.5"),
        Code::INVALID_ARGUMENT,
        &["EchoInt", "'value' of op EchoInt: expected int, but got '1.5'"],
    );
}
