use opdock_plugin_api::abi::AttrKind;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::{Code, DType, Shape, Tensor};

fn declare(inputs: &[&str], attrs: &[&str]) -> Result<OpSchema> {
    let own = |specs: &[&str]| specs.iter().map(|spec| spec.to_string()).collect();
    Declaration { name: "Op".into(), inputs: own(inputs), attrs: own(attrs), ..Declaration::default() }.parse("test")
}

fn default_of(spec: &str) -> AttrValue {
    declare(&[], &[spec]).unwrap().attrs.remove(0).default.unwrap()
}

#[test]
fn defaults_are_read_as_tensorflow_writes_them() {
    assert_eq!(default_of("a: float = 1e-6"), 1e-6.into());
    assert_eq!(default_of("a: float = -inf"), f64::NEG_INFINITY.into());
    assert_eq!(default_of("a:int>=-3=-2"), (-2).into());
    assert_eq!(default_of("a: {float, int32} = DT_INT32"), DType::I32.into());
    assert_eq!(default_of(r#"a: {'x', "y z"} = 'y z'"#), "y z".into());
    assert_eq!(default_of(r"a: string = '\n\x41\101\''"), "\nAA'".into());
    assert_eq!(default_of("a: list(int) = []"), AttrValue::List(Vec::new()));
    assert_eq!(default_of("a: list(float) >= 2 = [1, 2.5]"), [1.0, 2.5].into());
    assert_eq!(default_of("a: shape = { unknown_rank: true }"), Shape::unknown().into());
    assert_eq!(default_of("a: shape = { dim { size: 2 } dim { size: -1 } }"), Shape::new([Some(2), None]).into());
    let tensor = default_of("a: tensor = { dtype: DT_INT32 tensor_shape { dim { size: 3 } } int_val: [4, 5] }");
    assert_eq!(tensor, Tensor::from_slice(&[3], &[4, 5, 5]).unwrap().into());
}

#[test]
fn a_bad_spec_is_named_with_its_fault() {
    let cases: [(&[&str], &[&str], &str); 13] = [
        (&["x float"], &[], "input 'x float': expected ':'"),
        (&["x: T"], &[], "'T' is neither an element type nor a type attr"),
        (&["X: float"], &[], "lower case"),
        (&["x: N * float"], &["N: float"], "'N' is not an int attr"),
        (&["x: Ref(float)"], &[], "Ref types are not supported"),
        (&["x: float", "x: int32"], &[], "'x' is used twice"),
        (&["x: float"], &["x: int"], "'x' is used twice"),
        (&[], &["a: integer"], "attr 'a: integer': expected int, float"),
        (&[], &["a: int = 1.5"], "expected int, but got '1.5'"),
        (&[], &["a: int >= 2 = 1"], "less than the minimum"),
        (&[], &["a: {float} = DT_INT32"], "int32 is not one of {float}"),
        (&[], &["a: {}"], "empty"),
        (&[], &["a: tensor = { dtype: DT_INT8 tensor_shape { dim { size: 99999999999 } } }"], "more than"),
    ];
    for (inputs, attrs, fault) in cases {
        let error = declare(inputs, attrs).unwrap_err();
        assert_eq!(error.code(), Code::INVALID_ARGUMENT);
        assert!(error.message().starts_with("op 'Op': ") && error.message().contains(fault), "{error}");
    }
}

#[test]
fn a_gradient_refers_to_the_arguments_of_its_op() {
    let parse = |inputs: &[&str], output: &str| {
        let declaration = Declaration {
            name: "Op".into(),
            inputs: vec!["a: float".into(), "b: float".into()],
            outputs: vec!["y: float".into()],
            gradient: Some(RuleDeclaration {
                op: "OpGrad".into(),
                inputs: inputs.iter().map(|name| name.to_string()).collect(),
                outputs: output.split_whitespace().map(Into::into).collect(),
            }),
            ..Declaration::default()
        };
        declaration.parse("test").map(|schema| schema.gradient)
    };
    let inputs = vec![GradientInput::OutputGradient(0), GradientInput::Input(1), GradientInput::Output(0)];
    assert_eq!(
        parse(&["grad(y)", "b", "y"], "b"),
        Ok(Gradient::Op { name: "OpGrad".into(), inputs, outputs: vec![1] })
    );
    assert!(parse(&["grad(a)"], "a").unwrap_err().message().contains("expected the name of an output"));
    assert!(parse(&["c"], "a").unwrap_err().message().contains("no such input or output"));
    assert!(parse(&["a"], "y").unwrap_err().message().contains("expected the name of an input"));
    assert!(parse(&["a"], "").unwrap_err().message().contains("for each output of OpGrad, name the input of Op"));
}

fn values(kind: AttrKind) -> BoxedStrategy<AttrValue> {
    match kind {
        AttrKind::INT => any::<i64>().prop_map(AttrValue::Int).boxed(),
        AttrKind::FLOAT => any::<f64>().prop_map(AttrValue::Float).boxed(),
        AttrKind::BOOL => any::<bool>().prop_map(AttrValue::Bool).boxed(),
        AttrKind::STRING => any::<Vec<u8>>().prop_map(AttrValue::String).boxed(),
        AttrKind::TYPE => prop::sample::select(DType::all().collect::<Vec<_>>()).prop_map(AttrValue::Type).boxed(),
        AttrKind::FUNCTION => any::<String>().prop_map(AttrValue::Function).boxed(),
        _ => prop::option::of(prop::collection::vec(prop::option::of(0..1_usize << 40), 0..5))
            .prop_map(|dims| dims.map_or_else(Shape::unknown, Shape::new).into())
            .boxed(),
    }
}

fn attrs() -> impl Strategy<Value = AttrSchema> {
    let kinds = prop::sample::select(vec![1, 2, 3, 4, 5, 6, 8]).prop_map(AttrKind);
    let parts =
        |kind| (Just(kind), "[a-zA-Z][a-z0-9_]{0,8}", prop::collection::vec(values(kind), 1..4), any::<[bool; 4]>());
    kinds.prop_flat_map(parts).prop_map(|(kind, name, items, [is_list, is_set, has_minimum, has_default])| AttrSchema {
        name,
        kind,
        is_list,
        minimum: (is_list && has_minimum).then_some(items.len() as i64),
        default: has_default.then(|| if is_list { AttrValue::List(items.clone()) } else { items[0].clone() }),
        allowed: if is_set && (kind == AttrKind::TYPE || kind == AttrKind::STRING) { items } else { Vec::new() },
    })
}

fn token_soup() -> impl Strategy<Value = String> {
    let words = "a T : = >= * { } [ ] ( ) , ' \" \\ \\x ? ... é list int float shape tensor string type dim size dtype \
                 tensor_shape int_val DT_INT32 -1 0 7 9223372036854775807 1e999";
    let start =
        prop::sample::select(vec!["", "a:", "a: shape =", "a: tensor = {", "a: string = '", "a: list(shape) = ["]);
    (
        start,
        prop::collection::vec(prop::sample::select(words.split_whitespace().collect::<Vec<_>>()), 0..12),
        any::<bool>(),
    )
        .prop_map(|(start, words, spaced)| start.to_owned() + &words.join(if spaced { " " } else { "" }))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_attr_parses_back_from_its_printed_form(attr in attrs()) {
        prop_assert_eq!(declare(&[], &[&attr.to_string()]).map(|schema| schema.attrs), Ok(vec![attr]));
    }

    #[test]
    fn any_text_is_parsed_or_refused_by_name(spec in token_soup()) {
        for outcome in [declare(&[], &[&spec]), declare(&[&spec], &["T: type"])] {
            prop_assert!(outcome.is_ok() || outcome.is_err_and(|error| error.message().contains(&spec)));
        }
    }
}
