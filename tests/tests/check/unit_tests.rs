//! The SDK's stand-in for a host gives what the real one gives.

use opdock_host::Host;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::testing::{call, strings};
use opdock_std_kernels::register as standard;
use opdock_tests::{assert_fails, example_kernels};

fn floats(dims: &[usize]) -> Tensor {
    Tensor::from_vec(dims, (0..dims.iter().product()).map(|n| (n % 7) as f32 - 2.5).collect()).unwrap()
}

#[test]
fn the_standard_ops_give_what_they_give_in_the_host() -> Result<()> {
    let host = Host::new();
    host.link("opdock_std", standard)?;
    let (matrix, large, axis) = (floats(&[2, 3]), floats(&[300, 700]), Tensor::from_vec(&[], vec![1])?);
    let cases: [(&str, &[&TensorView], &[&str]); 9] = [
        ("Gelu", &[&matrix], &[]),
        ("MatMul", &[&matrix, &matrix], &["transpose_b=true"]),
        ("ConcatV2", &[&matrix, &matrix, &matrix, &axis], &[]),
        ("Unpack", &[&matrix], &["num=3", "axis=1"]),
        ("Cast", &[&matrix], &["DstT=int8"]),
        ("ExpandDims", &[&matrix, &axis], &[]),
        ("Squeeze", &[&floats(&[1, 2, 1])], &["squeeze_dims=[2]"]),
        ("Softmax", &[&large], &[]),
        ("Assert", &[&*Tensor::from_vec(&[], vec![true])?, &matrix, &axis], &[]),
    ];
    for (op, inputs, attrs) in cases {
        let schema = host.op(op)?;
        let pairs = attrs.iter().map(|attr| attr.split_once('=').unwrap());
        let parsed: Vec<_> = pairs.map(|(name, text)| (name, schema.parse_attr(name, text).unwrap())).collect();
        let (ours, real) = (call(standard, op, inputs, attrs)?, host.call(op, inputs, &parsed)?);
        assert_eq!(format!("{ours:?}"), format!("{real:?}"), "{op}");
        assert!(ours.iter().zip(&*real).all(|(a, b)| a.as_bytes().unwrap() == b.as_bytes().unwrap()), "{op}");
    }
    Ok(())
}

fn register(plugin: &mut Plugin) -> Result<()> {
    let op = plugin.op("Suffix").input("x: string").output("y: string").shape(Shape::like("x"));
    op.attr("ends: list({'!', '?'}) >= 1 = ['!']").attr("shape: shape = [?]");
    let kernel = KernelBuilder::new("Suffix", Device::CPU);
    let kernel = kernel
        .create(|attrs| Ok(format!("{}{}", attrs.get::<Vec<String>>("ends")?.concat(), attrs.get::<Shape>("shape")?)));
    plugin.kernel(kernel.compute(|end: &String, context: Context, x: AnyInput, y: AnyOutput| {
        context.scratch::<f64>(100)?.fill(1.0);
        y.strings(x.dims(), x.strings()?.map(|text| [text, end.as_bytes()].concat()))
    }))?;
    plugin.op("First").input("x: float").output("y: float").shape(Shape::like("x"));
    plugin.kernel(KernelBuilder::new("First", Device::CPU).compute(|x: Input<f32>, y: Output<f32>| y.scalar(x[0])))
}

#[test]
fn strings_and_attrs_arrive() -> Result<()> {
    let x = strings(&[2], ["a", ""])?;
    let texts =
        |y: Vec<Tensor>| y[0].strings().unwrap().map(|text| text.escape_ascii().to_string()).collect::<Vec<_>>();
    assert_eq!(texts(call(register, "Suffix", &[&x], &[])?), ["a![?]", "![?]"]);
    assert_eq!(texts(call(register, "Suffix", &[&x], &["ends = ['?', '!']", "shape = []"])?), ["a?![]", "?![]"]);
    Ok(())
}

#[test]
fn mistakes_are_errors_that_name_them() {
    let (text, x, invalid) = (strings(&[], ["a"]).unwrap(), floats(&[2]), Code::INVALID_ARGUMENT);
    assert_fails(call(register, "Last", &[], &[]), Code::NOT_FOUND, &["'Last'", "Suffix, First"]);
    assert_fails(call(register, "First", &[&x, &x], &[]), invalid, &["op First", "(x: float), but 2 were given"]);
    assert_fails(call(register, "First", &[&text], &[]), invalid, &["input 'x'", "is string", "has to be float"]);
    assert_fails(call(register, "First", &[&x], &["n = 1"]), invalid, &["'n = 1'", "no such attr"]);
    assert_fails(call(register, "Suffix", &[&text], &["ends = ['.']"]), invalid, &["ends", "does not allow"]);
    assert_fails(call(register, "Suffix", &[&text], &["ends = []"]), invalid, &["ends", "does not allow"]);
    assert_fails(call(standard, "Cast", &[&x], &[]), invalid, &["needs the attr 'DstT"]);
    assert_fails(call(register, "First", &[&x], &[]), Code::INTERNAL, &["shape function", "[2] for output 0"]);
    assert_fails(call(register, "First", &[&floats(&[0])], &[]), Code::INTERNAL, &["panicked"]);
    assert_fails(call(standard, "ReadFile", &[&text], &[]), Code::UNIMPLEMENTED, &["file layer"]);
}

#[test]
fn a_plugin_ships_none_of_it() {
    let library = std::fs::read(example_kernels()).unwrap();
    let has = |text: &str| String::from_utf8_lossy(&library).contains(text);
    assert!(has("compute does not fit the op") && !has("the shape function disagrees with the kernel"));
}

#[test]
fn a_unit_test_takes_each_kind_of_input() -> Result<()> {
    let register = |plugin: &mut Plugin| {
        plugin.namespace("own")?;
        let op = plugin.op("Add").input("x: mut strided float").input("a: optional float").input("b: optional float");
        op.input("times: scalar int64").output("has_gaps: bool");
        type Maybe<'a> = Option<Input<'a, f32>>;
        let add = |x: AnyInput, a: Maybe, b: Maybe, times: i64, has_gaps: Output<bool>| {
            has_gaps.scalar(!x.is_contiguous())?;
            let step = times as f32 * (a.map_or(0.0, |a| a[0]) - b.map_or(0.0, |b| b[0]));
            x.strided_mut::<f32>()?.update_rows(|_, row| row.iter_mut().for_each(|value| *value += step))
        };
        plugin.kernel(KernelBuilder::new("Add", Device::CPU).compute(add))
    };
    let (x, one, times) = (floats(&[2, 1]), Tensor::from_vec(&[], vec![1.0_f32])?, Tensor::from_vec(&[], vec![2_i64])?);
    for (attrs, expected) in [(&[][..], [-0.5, 0.5]), (&["N_a = 0"], [-4.5, -3.5])] {
        let results = call(register, "own.Add", &[&x, &one, &times], attrs)?;
        assert_eq!((results[0].as_slice::<f32>()?, results[1].scalar::<bool>()?), (&expected[..], true));
    }
    assert_eq!(x.as_slice::<f32>()?, [-2.5, -1.5]);
    Ok(())
}

#[test]
fn lists_of_unknown_lengths_are_as_ambiguous_as_in_the_host() {
    let register = |plugin: &mut Plugin| {
        plugin.op("Two").input("a: N * float").input("b: M * float").attr("N: int").attr("M: int");
        Ok(())
    };
    let x = floats(&[1]);
    assert_fails(call(register, "Two", &[&x, &x], &[]), Code::INVALID_ARGUMENT, &["several lists", "'N' or 'M'"]);
}
