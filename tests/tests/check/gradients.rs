//! The gradient checker, on closures.

use opdock_check::Outcome;
use opdock_check::gradient::Checker;
use opdock_host::{Complex, DType, Error, Result, Tensor, f16};
use opdock_plugin_api::Float;
use opdock_plugin_api::Real;

fn read<T: Float>(x: &Tensor) -> Vec<f64> {
    x.as_slice::<T>().unwrap().iter().map(|value| value.widen().to_f64()).collect()
}

fn write<T: Float>(values: impl IntoIterator<Item = f64>) -> Tensor {
    let values: Vec<_> = values.into_iter().map(|value| T::narrow(Real::from_f64(value))).collect();
    Tensor::from_vec(&[values.len()], values).unwrap()
}

/// Checks an elementwise function whose gradient is `gradient(x, dy)`.
fn check<T: Float>(checker: Checker, at: &[f64], function: fn(f64) -> f64, gradient: fn(f64, f64) -> f64) -> Outcome {
    let forward = |x: &[Tensor]| Ok(vec![write::<T>(read::<T>(&x[0]).into_iter().map(function))]);
    let backward = |x: &[Tensor], dy: &[Tensor]| {
        let pairs = read::<T>(&x[0]).into_iter().zip(read::<T>(&dy[0]));
        Ok(vec![Some(write::<T>(pairs.map(|(x, dy)| gradient(x, dy))))])
    };
    checker.check(&[write::<T>(at.iter().copied())], forward, backward).unwrap()
}

fn fails(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Failed { .. })
}

const POINTS: [f64; 5] = [-1.7, -0.3, 0.0, 0.9, 2.4];

#[test]
fn a_right_gradient_passes_in_each_precision() {
    let right = |x: f64, dy| dy * x.cos();
    assert_eq!(check::<f64>(Checker::new(), &POINTS, f64::sin, right), Outcome::Passed);
    assert_eq!(check::<f32>(Checker::new(), &POINTS, f64::sin, right), Outcome::Passed);
    assert_eq!(check::<f16>(Checker::new(), &POINTS, f64::sin, right), Outcome::Passed);
    let many: Vec<_> = (0..1000).map(|n| f64::from(n) / 100.0 - 5.0).collect();
    assert_eq!(check::<f32>(Checker::new(), &many, f64::exp, |x, dy| dy * x.exp()), Outcome::Passed);
}

#[test]
fn a_small_error_is_found_as_far_as_the_type_allows() {
    assert!(fails(&check::<f64>(Checker::new(), &POINTS, f64::sin, |x, dy| dy * x.cos() * 1.0001)));
    assert!(fails(&check::<f32>(Checker::new(), &POINTS, f64::sin, |x, dy| dy * x.cos() * 1.02)));
    assert!(fails(&check::<f16>(Checker::new(), &POINTS, f64::sin, |x, dy| dy * x.cos() * 2.0)));
    let lenient = Checker::new().tolerance(1e-3);
    assert_eq!(check::<f64>(lenient, &POINTS, f64::sin, |x, dy| dy * x.cos() * 1.0001), Outcome::Passed);
}

#[test]
fn a_gradient_that_is_right_only_for_ones_fails_and_so_does_nan() {
    assert!(fails(&check::<f64>(Checker::new(), &POINTS, f64::sin, |x, dy| dy * dy * x.cos())));
    assert!(fails(&check::<f64>(Checker::new(), &POINTS, f64::sin, |_, _| f64::NAN)));
}

#[test]
fn a_failure_names_the_element() {
    let outcome = check::<f64>(Checker::new().names(["x"], ["y"]), &[0.0, 3.0], |x| x * x, |x, dy| x * dy);
    let Outcome::Failed { expected, actual, reproduction, .. } = outcome else { panic!("{outcome:?}") };
    assert_eq!((&*expected, &*actual), ("6.0 for the gradient of x[1], by finite differences", "3.0"));
    assert_eq!(reproduction, ["move x[1] from 3.0, with the gradient of the outputs 1 for y[1] and 0 for the rest"]);
}

#[test]
fn kinks_and_points_outside_the_domain_are_left_out() {
    let step = |x: f64, dy| if x > 0.0 { dy } else { 0.0 };
    let near_the_kink: Vec<_> = (-12..=12).map(|n| f64::from(n) * 2e-4).chain([1.0]).collect();
    assert_eq!(check::<f32>(Checker::new(), &near_the_kink, |x| x.max(0.0), step), Outcome::Passed);
    assert!(matches!(check::<f64>(Checker::new(), &[0.0], |x| x.max(0.0), step), Outcome::NotExercised(_)));
    assert!(matches!(check::<f64>(Checker::new(), &[-1.0], f64::ln, |_, _| 7.0), Outcome::NotExercised(_)));
    assert!(matches!(check::<f64>(Checker::new(), &[], f64::ln, |_, _| 7.0), Outcome::NotExercised(_)));
}

#[test]
fn a_function_can_be_less_precise_than_its_types() {
    let checker = Checker::new().precision(DType::F32);
    assert_eq!(check::<f64>(checker, &POINTS, |x| (x as f32).sin().into(), |x, dy| dy * x.cos()), Outcome::Passed);
}

#[test]
fn integers_stay_as_they_are_and_none_claims_zero() -> Result<()> {
    let inputs = [Tensor::scalar(2.0), Tensor::scalar(3), Tensor::scalar(5.0)];
    let power = |x: &[Tensor]| Ok(vec![Tensor::scalar(x[0].scalar::<f64>()?.powi(x[1].scalar()?)), x[1].clone()]);
    let right = |_: &[Tensor], dy: &[Tensor]| Ok(vec![Some(Tensor::scalar(12.0 * dy[0].scalar::<f64>()?)), None, None]);
    assert_eq!(Checker::new().check(&inputs, power, right)?, Outcome::Passed);
    for wrong in [vec![None; 3], vec![], vec![Some(write::<f64>([12.0])), None, None]] {
        assert!(fails(&Checker::new().check(&inputs, power, |_, _| Ok(wrong.clone()))?));
    }
    assert!(Checker::new().check(&inputs, power, |_, _| Err(Error::internal("no"))).is_err());
    Ok(())
}

#[test]
fn a_complex_gradient_is_the_conjugate() -> Result<()> {
    let (z, get) = ([Tensor::scalar(Complex::new(1.0, 2.0))], |z: &[Tensor]| z[0].scalar::<Complex<f64>>().unwrap());
    let square = |z: &[Tensor]| Ok(vec![Tensor::scalar(get(z) * get(z))]);
    let right = Checker::new().check(&z, square, |z, dy| Ok(vec![Some(Tensor::scalar(2.0 * get(z).conj() * get(dy)))]));
    let wrong = Checker::new().check(&z, square, |z, dy| Ok(vec![Some(Tensor::scalar(2.0 * get(z) * get(dy)))]));
    assert!(right? == Outcome::Passed && fails(&wrong?));
    Ok(())
}
