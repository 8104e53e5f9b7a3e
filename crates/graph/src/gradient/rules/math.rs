//! The longer rules of ops that compute.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use opdock_host::AttrValue;

use super::{Site, Term, Terms, wanted};

/// `exp(-x^2)`.
pub(super) fn bell(x: Term) -> Term {
    (-(x * x)).apply("Exp")
}

pub(super) fn gelu<'a>(s: &'a Site<'a>) -> Term<'a> {
    let (x, dy) = (s.x(0).wide(), s.dy().wide());
    if s.has("approximate", true) {
        let (slope, square) = (2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2, x * x * 0.044715);
        let chance = (x * slope * (1.0 + square)).apply("Sigmoid");
        return dy * (chance + x * chance * (1.0 - chance) * slope * (1.0 + square * 3.0));
    }
    let scaled = x * -FRAC_1_SQRT_2;
    dy * 0.5 * (scaled.apply("Erfc") - scaled * FRAC_2_SQRT_PI * bell(scaled))
}

pub(super) fn leaky_relu<'a>(s: &'a Site<'a>) -> Term<'a> {
    let alpha = if let Some(AttrValue::Float(alpha)) = s.step.attr("alpha") { *alpha } else { 0.0 };
    s.x(0).is_positive().select(s.dy(), s.dy() * f64::from(alpha as f32))
}

/// `Elu` and `Selu`, whose factors are their values at minus infinity and at 1.
pub(super) fn elu<'a>(s: &'a Site<'a>) -> Term<'a> {
    let [lowest, slope] = [f64::NEG_INFINITY, 1.0].map(|x| s.x(0).number(x).apply(s.step.op));
    s.dy() * s.x(0).is_negative().select(s.y() - lowest, slope)
}

/// `quotient` is the division that leaves this remainder.
pub(super) fn remainder<'a>(s: &'a Site<'a>, quotient: &str) -> Terms<'a> {
    wanted(s, &[&|| s.dy().sum_to(s.x(0)), &|| -(s.dy() * s.x(0).with(quotient, s.x(1))).sum_to(s.x(1))])
}

pub(super) fn atan2<'a>(s: &'a Site<'a>) -> Terms<'a> {
    let (y, x) = (s.x(0).wide(), s.x(1).wide());
    let scaled = s.dy().wide() / (x * x + y * y);
    wanted(s, &[&|| (scaled * x).sum_to(s.x(0)), &|| -(scaled * y).sum_to(s.x(1))])
}

pub(super) fn cumsum<'a>(s: &'a Site<'a>) -> Term<'a> {
    let attrs = [("exclusive", s.has("exclusive", true).into()), ("reverse", s.has("reverse", false).into())];
    s.op("Cumsum", &[s.dy(), s.x(1)], &attrs)
}

/// `Maximum` and `Minimum`. A tie goes to the first input, as in TensorFlow.
pub(super) fn extreme<'a>(s: &'a Site<'a>, loses: &str) -> Terms<'a> {
    let second = s.x(0).with(loses, s.x(1));
    wanted(s, &[&|| s.dy().except_where(second).sum_to(s.x(0)), &|| s.dy().only_where(second).sum_to(s.x(1))])
}

pub(super) fn pow_base<'a>(s: &'a Site<'a>) -> Term<'a> {
    let (base, exponent, zero) = (s.x(0), s.x(1), s.x(0).number(0.0));
    // At 0 to the power of 0 the formula would be 0 times infinity.
    let lowered = (exponent - 1.0).except_where((base.apply("Abs") + exponent.apply("Abs")).with("Equal", zero));
    (s.dy() * exponent * base.with("Pow", lowered)).sum_to(base)
}

/// A base without a logarithm gives 0, as in TensorFlow.
pub(super) fn pow_exponent<'a>(s: &'a Site<'a>) -> Term<'a> {
    let base = s.x(0);
    (s.dy() * s.y() * base.is_positive().select(base, base.number(1.0)).apply("Log")).sum_to(s.x(1))
}

pub(super) fn squared_difference<'a>(s: &'a Site<'a>) -> Terms<'a> {
    let slope = s.dy() * 2.0 * (s.x(0) - s.x(1));
    wanted(s, &[&|| slope.sum_to(s.x(0)), &|| -slope.sum_to(s.x(1))])
}

pub(super) fn bias<'a>(s: &'a Site<'a>) -> Term<'a> {
    if !s.has("data_format", "NCHW") {
        return s.dy().sum_to(s.x(1));
    }
    let three_axes = s.dy().shape().part(s.int(0), s.int(2)).followed_by(s.ints([-1]));
    s.dy().reshape(three_axes).with("Sum", s.ints([0, 2]))
}

/// `MatMul` and `BatchMatMulV2`, whose attributes `flags` say which operand is transposed.
pub(super) fn product<'a>(s: &'a Site<'a>, flags: [&str; 2]) -> Terms<'a> {
    let (a, b, dy, [turns_a, turns_b]) = (s.x(0), s.x(1), s.dy(), flags.map(|flag| s.has(flag, true)));
    let multiply = |(left, turns_left): (_, bool), (right, turns_right): (_, bool), operand| {
        let product = s.op(s.step.op, &[left, right], &[(flags[0], turns_left.into()), (flags[1], turns_right.into())]);
        if s.step.op == "MatMul" { product } else { product.sum_to(operand) }
    };
    let of_a = || if turns_a { multiply((b, turns_b), (dy, true), a) } else { multiply((dy, false), (b, !turns_b), a) };
    let of_b = || if turns_b { multiply((dy, true), (a, turns_a), b) } else { multiply((a, !turns_a), (dy, false), b) };
    wanted(s, &[&of_a, &of_b])
}

/// Gives something of the shape of a reduction's output the reduced axes back, with a size of 1.
fn with_reduced_axes<'a>(s: &'a Site<'a>, reduced: Term<'a>) -> Term<'a> {
    if s.has("keep_dims", true) {
        return reduced;
    }
    reduced.reshape(s.x(1).marks(s.x(0).rank()).is_positive().select(s.int(1), s.x(0).shape()))
}

/// Repeats something of the shape of a reduction's output along the reduced axes.
pub(super) fn spread<'a>(s: &'a Site<'a>, reduced: Term<'a>) -> Term<'a> {
    with_reduced_axes(s, reduced).with("BroadcastTo", s.x(0).shape())
}

pub(super) fn mean<'a>(s: &'a Site<'a>) -> Term<'a> {
    // An empty input takes any finite number.
    let (dy, count) = (s.dy().wide(), |tensor: Term<'a>| tensor.size().with("Maximum", s.int(1)));
    spread(s, (dy / (count(s.x(0)).cast_like(dy) / count(s.y()).cast_like(dy))).cast_like(s.y()))
}

/// `Max` and `Min`. Equal elements share the gradient, as in TensorFlow.
pub(super) fn max<'a>(s: &'a Site<'a>) -> Term<'a> {
    let dy = with_reduced_axes(s, s.dy()).wide();
    let is_extreme = s.x(0).with("Equal", with_reduced_axes(s, s.y())).cast_like(dy);
    is_extreme * (dy / is_extreme.reduce("Sum", s.x(1)))
}

pub(super) fn layer_norm<'a>(s: &'a Site<'a>) -> Terms<'a> {
    let epsilon = if let Some(AttrValue::Float(epsilon)) = s.step.attr("epsilon") { *epsilon } else { 0.0 };
    let (x, dy, mean) = (s.x(0).wide(), s.dy().wide(), |rows: Term<'a>| rows.reduce("Mean", s.int(-1)));
    let centred = x - mean(x);
    let scale = (mean(centred * centred) + epsilon).apply("Rsqrt");
    let normal = centred * scale;
    let of_x = || {
        let weighted = dy * s.x(1).wide();
        scale * (weighted - mean(weighted) - normal * mean(weighted * normal))
    };
    wanted(s, &[&of_x, &|| (dy * normal).sum_to(s.x(1)), &|| dy.sum_to(s.x(2))])
}
