//! The Rust example kernels, against plain references and finite differences.

use std::iter::zip;

use opdock_host::{Code, DType, Host, Shape, Tensor, TensorSpec};
use opdock_plugin_api::{Float, Real, bf16, f16};
use opdock_tests::{assert_fails, example_kernels, host_with, load};

fn host() -> Host {
    host_with([example_kernels()])
}

/// Values between -2 and 2 that differ with `seed`.
fn sample<T: Float>(dims: &[usize], seed: u32) -> Tensor {
    let value = |index| 2.0 * (index as f64 * 0.73 + f64::from(seed)).sin();
    tensor::<T>(dims, &(0..dims.iter().product::<usize>()).map(value).collect::<Vec<_>>())
}

fn tensor<T: Float>(dims: &[usize], values: &[f64]) -> Tensor {
    let values: Vec<T> = values.iter().map(|&value| T::narrow(T::Wide::from_f64(value))).collect();
    Tensor::from_slice(dims, &values).unwrap()
}

fn values<T: Float>(tensor: &Tensor) -> Vec<f64> {
    tensor.as_slice::<T>().unwrap().iter().map(|value| value.widen().to_f64()).collect()
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in zip(actual, expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance * expected.abs().max(1.0), "{index}: {actual} for {expected}");
    }
}

fn rms_norm(x: &[f64], weight: &[f64], epsilon: f64) -> Vec<f64> {
    let rows = x.chunks(weight.len()).flat_map(|row| {
        let rms = (row.iter().map(|x| x * x).sum::<f64>() / row.len() as f64 + epsilon).sqrt();
        zip(row, weight).map(move |(x, weight)| x / rms * weight)
    });
    rows.collect()
}

/// The gradient of `sum(forward(at) * dy)`, by central differences.
fn finite_differences(at: &[f64], dy: &[f64], forward: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    let loss = |index: usize, step: f64| {
        let mut moved = at.to_vec();
        moved[index] += step;
        zip(forward(&moved), dy).map(|(y, dy)| y * dy).sum::<f64>()
    };
    (0..at.len()).map(|index| (loss(index, 1e-5) - loss(index, -1e-5)) / 2e-5).collect()
}

/// Widths around the block sizes of the vector loops, and a tensor large enough to be spread over threads.
const SHAPES: [&[usize]; 7] = [&[1], &[3, 7], &[2, 3, 32], &[2, 33], &[2, 1025], &[1, 5000], &[301, 700]];

#[test]
fn affine_scales_and_shifts_and_by_default_does_neither() {
    fn check<T: Float>() {
        let (host, x) = (host(), tensor::<T>(&[2, 2], &[1.0, -2.0, 0.0, 0.5]));
        let y = host.call("Affine", &[&x], &[("scale", 2.0.into()), ("shift", 1.0.into())]).unwrap();
        assert_eq!((y[0].dims(), values::<T>(&y[0])), (x.dims(), vec![3.0, -3.0, 1.0, 2.0]));
        assert_eq!(values::<T>(&host.call("Affine", &[&x], &[]).unwrap()[0]), values::<T>(&x));
    }
    check::<f32>();
    check::<f64>();
}

#[test]
fn the_gradient_of_affine_agrees_with_finite_differences() {
    let (host, x, dy) = (host(), sample::<f64>(&[5], 1), sample::<f64>(&[5], 2));
    let attrs = [("scale", (-1.5).into()), ("shift", 4.0.into())];
    let forward = |x: &[f64]| values::<f64>(&host.call("Affine", &[&tensor::<f64>(&[5], x)], &attrs).unwrap()[0]);
    let dx = host.call("AffineGrad", &[&dy], &attrs[..1]).unwrap();
    assert_close(&values::<f64>(&dx[0]), &finite_differences(&values::<f64>(&x), &values::<f64>(&dy), forward), 1e-8);
}

#[test]
fn rms_norm_is_within_a_rounding_of_the_reference_in_each_type() {
    fn check<T: Float>(tolerance: f64) {
        let host = host();
        for dims in SHAPES {
            let (x, weight) = (sample::<T>(dims, 1), sample::<T>(&dims[dims.len() - 1..], 2));
            let y = host.call("RmsNorm", &[&x, &weight], &[("epsilon", 0.25.into())]).unwrap();
            assert_eq!(y[0].dims(), dims);
            assert_close(&values::<T>(&y[0]), &rms_norm(&values::<T>(&x), &values::<T>(&weight), 0.25), tolerance);
        }
    }
    check::<f16>(5e-4);
    check::<bf16>(4e-3);
    check::<f32>(1e-6);
    check::<f64>(1e-13);
}

#[test]
fn rms_norm_of_halves_survives_squares_that_a_half_cannot_hold() {
    let (x, weight) = (tensor::<f16>(&[2], &[60000.0, -60000.0]), tensor::<f16>(&[2], &[1.0, 1.0]));
    assert_eq!(values::<f16>(&host().call("RmsNorm", &[&x, &weight], &[]).unwrap()[0]), [1.0, -1.0]);
}

#[test]
fn the_default_epsilon_is_a_millionth() {
    let (x, weight) = (tensor::<f64>(&[2, 1], &[0.0, 1e-3]), tensor::<f64>(&[1], &[1.0]));
    let y = host().call("RmsNorm", &[&x, &weight], &[]).unwrap();
    assert_close(&values::<f64>(&y[0]), &[0.0, 0.5_f64.sqrt()], 1e-12);
}

#[test]
fn the_gradients_of_rms_norm_agree_with_finite_differences() {
    let (x, weight, dy) = (sample::<f64>(&[2, 3, 37], 1), sample::<f64>(&[37], 2), sample::<f64>(&[2, 3, 37], 3));
    let found = host().call("RmsNormGrad", &[&x, &weight, &dy], &[("epsilon", 0.25.into())]).unwrap();
    assert_eq!((found[0].dims(), found[1].dims()), (x.dims(), weight.dims()));
    let [x, weight, dy] = [&x, &weight, &dy].map(values::<f64>);
    assert_close(&values::<f64>(&found[0]), &finite_differences(&x, &dy, |x| rms_norm(x, &weight, 0.25)), 1e-7);
    assert_close(&values::<f64>(&found[1]), &finite_differences(&weight, &dy, |w| rms_norm(&x, w, 0.25)), 1e-7);
}

#[test]
fn the_gradients_in_narrower_types_follow_those_in_double() {
    fn check<T: Float>(tolerance: f64) {
        let host = host();
        for dims in SHAPES {
            let narrow = [sample::<T>(dims, 1), sample::<T>(&dims[dims.len() - 1..], 2), sample::<T>(dims, 3)];
            let wide = narrow.each_ref().map(|input| tensor::<f64>(input.dims(), &values::<T>(input)));
            let [found, expected] =
                [narrow, wide].map(|[x, weight, dy]| host.call("RmsNormGrad", &[&x, &weight, &dy], &[]).unwrap());
            for output in 0..2 {
                assert_close(&values::<T>(&found[output]), &values::<f64>(&expected[output]), tolerance);
            }
        }
    }
    check::<f16>(5e-4);
    check::<bf16>(4e-3);
    check::<f32>(2e-5);
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let (x, weight, dy) = (sample::<f32>(&[401, 900], 1), sample::<f32>(&[900], 2), sample::<f32>(&[401, 900], 3));
    let [one, four] = [1, 4].map(|threads| {
        let host = Host::builder().threads(threads).build();
        load(&host, example_kernels()).unwrap();
        let y = host.call("RmsNorm", &[&x, &weight], &[]).unwrap();
        let gradients = host.call("RmsNormGrad", &[&x, &weight, &dy], &[]).unwrap();
        [&y[0], &gradients[0], &gradients[1]].map(values::<f32>)
    });
    assert!(one == four);
}

#[test]
fn empty_tensors_give_empty_results_and_a_weight_gradient_of_zero() {
    let host = host();
    for dims in [[0, 3], [3, 0], [0, 0], [1 << 40, 0]] {
        let (x, weight) = (sample::<f32>(&dims, 1), sample::<f32>(&dims[1..], 2));
        assert_eq!(host.call("Affine", &[&x], &[]).unwrap()[0].dims(), dims);
        assert_eq!(host.call("RmsNorm", &[&x, &weight], &[]).unwrap()[0].dims(), dims);
        let gradients = host.call("RmsNormGrad", &[&x, &weight, &x], &[]).unwrap();
        assert_eq!((gradients[0].dims(), values::<f32>(&gradients[1])), (&dims[..], vec![0.0; dims[1]]));
    }
}

#[test]
fn bad_shapes_and_a_negative_epsilon_are_named() {
    let host = host();
    let call = |op, shapes: &[&[usize]], epsilon: f64| {
        let inputs: Vec<_> = shapes.iter().map(|dims| sample::<f32>(dims, 1)).collect();
        host.call(op, &inputs.iter().map(|input| &**input).collect::<Vec<_>>(), &[("epsilon", epsilon.into())])
    };
    let bad = Code::INVALID_ARGUMENT;
    assert_fails(call("RmsNorm", &[&[], &[1]], 0.0), bad, &["x must have at least one axis"]);
    assert_fails(call("RmsNorm", &[&[2, 3], &[2]], 0.0), bad, &["x is [2, 3] and weight is [2]"]);
    assert_fails(call("RmsNorm", &[&[2, 3], &[1, 3]], 0.0), bad, &["must be a vector", "[1, 3]"]);
    assert_fails(call("RmsNormGrad", &[&[2, 3], &[3], &[3, 2]], 0.0), bad, &["x is [2, 3] and dy is [3, 2]"]);
    assert_fails(call("RmsNorm", &[&[3], &[3]], -1.0), bad, &["epsilon must be at least 0"]);
}

#[test]
fn shape_functions_merge_what_is_known_and_reject_what_cannot_fit() {
    let host = host();
    let infer = |op, shapes: &[Shape]| {
        let inputs: Vec<_> = shapes.iter().map(|shape| TensorSpec::new(DType::F32, shape.clone())).collect();
        host.infer_shapes(op, &inputs, &[]).map(|outputs| Vec::from_iter(outputs.into_iter().map(|spec| spec.shape)))
    };
    let (rows, unknown) = (Shape::new([Some(2), None]), Shape::unknown());
    assert_eq!(infer("RmsNorm", &[rows.clone(), Shape::new([5])]).unwrap(), [Shape::new([2, 5])]);
    assert_eq!(infer("RmsNorm", &[unknown.clone(), Shape::new([5])]).unwrap(), [Shape::unknown()]);
    let gradients = infer("RmsNormGrad", &[rows, unknown.clone(), Shape::new([None, Some(5)])]).unwrap();
    assert_eq!(gradients, [Shape::new([2, 5]), Shape::new([5])]);

    let bad = Code::INVALID_ARGUMENT;
    assert_fails(infer("RmsNorm", &[Shape::scalar(), unknown.clone()]), bad, &["at least one axis"]);
    assert_fails(infer("RmsNorm", &[unknown, Shape::new([1, 5])]), bad, &["must be a vector"]);
    assert_fails(infer("RmsNorm", &[Shape::new([None, Some(4)]), Shape::new([5])]), bad, &["[?, 4]", "[5]"]);
}

#[track_caller]
fn assert_words(text: &[&[u8]], expected: &[&[u8]]) {
    let text = Tensor::from_strings(&[text.len()], text).unwrap();
    let words = host().call("SplitWords", &[&text], &[]).unwrap();
    assert_eq!(words[0].dims(), [expected.len()]);
    assert_eq!(words[0].strings().unwrap().collect::<Vec<_>>(), expected);
}

#[test]
fn split_words_gives_the_words_of_all_strings_in_order() {
    assert_words(&[b"  one two\t\n", b"", b"three"], &[b"one", b"two", b"three"]);
    assert_words(&[b" ", b""], &[]);
    assert_words(&[], &[]);
}

#[test]
fn split_words_knows_unicode_spaces_and_keeps_bytes_that_are_not_utf8() {
    // The second byte of "à" is that of a no-break space in Latin-1.
    assert_words(&["voilà\u{3000}tout".as_bytes()], &["voilà".as_bytes(), b"tout"]);
    assert_words(&[b"a\xffb \xa0\0 \xe3\x80"], &[b"a\xffb", b"\xa0\0", b"\xe3\x80"]);
}
