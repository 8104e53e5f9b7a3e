//! The table of the standard ops' gradients. The rules are made of standard ops, so they can be differentiated in turn.

mod array;
mod math;

use std::collections::HashMap;
use std::f64::consts::FRAC_2_SQRT_PI;
use std::sync::LazyLock;

use opdock_host::{DType, Error, Result};

use self::Rule::{Each, Nothing, Together};
use super::Backward;
use super::term::{Site, Term};
use crate::Value;

/// The gradients of an op's inputs, as far as they are wanted.
type Terms<'a> = Result<Vec<Option<Term<'a>>>>;

type Formula = for<'a> fn(&'a Site<'a>) -> Term<'a>;

pub(super) enum Rule {
    /// A formula for each input of floats or resources, in order. Only those that are wanted are run.
    Each(&'static [Formula]),
    /// One function for all inputs, of which there may be any number, or whose gradients share work.
    Together(for<'a> fn(&'a Site<'a>) -> Terms<'a>),
    /// The op makes no floats out of floats.
    Nothing,
}

const POLICY: &[&str] = &["bad_indices_policy"];

const TABLE: &[(&[&str], Rule)] = &[
    // `Rule::apply` converts to the type of the input, which is all that `Cast` needs.
    (&["Identity", "PlaceholderWithDefault", "Cast", "ReadVariableOp"], Each(&[|s| s.dy()])),
    (&["Snapshot", "EnsureShape", "CheckNumerics"], Each(&[|s| s.dy()])),
    (&["IdentityN"], Together(array::identities)),
    (&["Neg"], Each(&[|s| -s.dy()])),
    (&["Abs"], Each(&[|s| s.dy() * s.x(0).apply("Sign")])),
    (&["Sign", "Floor", "Ceil", "Rint", "Round"], Each(&[|s| s.x(0).apply("ZerosLike")])),
    (&["Square"], Each(&[|s| s.dy() * (s.x(0) * 2.0)])),
    (&["Relu"], Each(&[|s| s.dy().only_where(s.x(0).is_positive())])),
    (&["Sqrt"], Each(&[|s| s.dy() * 0.5 / s.y()])),
    (&["Rsqrt"], Each(&[|s| s.dy() * -0.5 * s.y() * s.y() * s.y()])),
    (&["Exp"], Each(&[|s| s.dy() * s.y()])),
    (&["Log"], Each(&[|s| s.dy() / s.x(0)])),
    (&["Log1p"], Each(&[|s| s.dy() / (1.0 + s.x(0))])),
    (&["Tanh"], Each(&[|s| s.dy() * (1.0 - s.y() * s.y())])),
    (&["Sigmoid"], Each(&[|s| s.dy() * s.y() * (1.0 - s.y())])),
    (&["Erf"], Each(&[|s| s.dy() * FRAC_2_SQRT_PI * math::bell(s.x(0))])),
    (&["Erfc"], Each(&[|s| s.dy() * -FRAC_2_SQRT_PI * math::bell(s.x(0))])),
    (&["Reciprocal", "Inv"], Each(&[|s| -(s.dy() * s.y() * s.y())])),
    (&["Expm1"], Each(&[|s| s.dy() * s.x(0).apply("Exp")])),
    (&["Sin"], Each(&[|s| s.dy() * s.x(0).apply("Cos")])),
    (&["Cos"], Each(&[|s| -(s.dy() * s.x(0).apply("Sin"))])),
    (&["Tan"], Each(&[|s| s.dy() * (1.0 + s.y() * s.y())])),
    (&["Asin"], Each(&[|s| s.dy() * ((1.0 - s.x(0)) * (1.0 + s.x(0))).apply("Rsqrt")])),
    (&["Acos"], Each(&[|s| -(s.dy() * ((1.0 - s.x(0)) * (1.0 + s.x(0))).apply("Rsqrt"))])),
    (&["Atan"], Each(&[|s| s.dy() / (1.0 + s.x(0) * s.x(0))])),
    (&["Sinh"], Each(&[|s| s.dy() * s.x(0).apply("Cosh")])),
    (&["Cosh"], Each(&[|s| s.dy() * s.x(0).apply("Sinh")])),
    (&["Asinh"], Each(&[|s| s.dy() / s.y().apply("Cosh")])),
    (&["Acosh"], Each(&[|s| s.dy() / s.y().apply("Sinh")])),
    (&["Atanh"], Each(&[|s| s.dy() / ((1.0 - s.x(0)) * (1.0 + s.x(0)))])),
    (&["Relu6"], Each(&[|s| s.dy().only_where(s.x(0).is_positive()).only_where((s.x(0) - 6.0).is_negative())])),
    (&["LeakyRelu"], Each(&[math::leaky_relu])),
    (&["Elu", "Selu"], Each(&[math::elu])),
    (&["Softplus"], Each(&[|s| s.dy() * s.x(0).apply("Sigmoid")])),
    (&["Softsign"], Each(&[|s| s.dy() / (1.0 + s.x(0).apply("Abs")).apply("Square")])),
    (&["Gelu"], Each(&[math::gelu])),
    (&["Add", "AddV2"], Each(&[|s| s.dy().sum_to(s.x(0)), |s| s.dy().sum_to(s.x(1))])),
    (&["Sub"], Each(&[|s| s.dy().sum_to(s.x(0)), |s| -s.dy().sum_to(s.x(1))])),
    (&["Mul"], Each(&[|s| (s.dy() * s.x(1)).sum_to(s.x(0)), |s| (s.dy() * s.x(0)).sum_to(s.x(1))])),
    (
        &["RealDiv", "Div"],
        Each(&[|s| (s.dy() / s.x(1)).sum_to(s.x(0)), |s| -(s.dy() * (s.y() / s.x(1))).sum_to(s.x(1))]),
    ),
    (
        &["DivNoNan"],
        Each(&[
            |s| s.dy().with("DivNoNan", s.x(1)).sum_to(s.x(0)),
            |s| -(s.dy() * s.y().with("DivNoNan", s.x(1))).sum_to(s.x(1)),
        ]),
    ),
    (&["FloorDiv", "TruncateDiv"], Each(&[|s| s.x(0).apply("ZerosLike"), |s| s.x(1).apply("ZerosLike")])),
    (&["FloorMod"], Together(|s| math::remainder(s, "FloorDiv"))),
    (&["Mod", "TruncateMod"], Together(|s| math::remainder(s, "TruncateDiv"))),
    (&["Atan2"], Together(math::atan2)),
    (&["Maximum"], Together(|s| math::extreme(s, "Less"))),
    (&["Minimum"], Together(|s| math::extreme(s, "Greater"))),
    (&["Pow"], Each(&[math::pow_base, math::pow_exponent])),
    (&["SquaredDifference"], Together(math::squared_difference)),
    (&["BiasAdd"], Each(&[|s| s.dy(), math::bias])),
    (&["AddN"], Together(|s| Ok(vec![Some(s.dy()); s.step.inputs.len()]))),
    (
        &["SelectV2"],
        Each(&[|s| s.dy().only_where(s.x(0)).sum_to(s.x(1)), |s| s.dy().except_where(s.x(0)).sum_to(s.x(2))]),
    ),
    (
        &["Select"],
        Each(&[
            |s| s.op("Select", &[s.x(0), s.dy(), s.dy().apply("ZerosLike")], &[]),
            |s| s.op("Select", &[s.x(0), s.dy().apply("ZerosLike"), s.dy()], &[]),
        ]),
    ),
    (&["MatMul"], Together(|s| math::product(s, ["transpose_a", "transpose_b"]))),
    (&["BatchMatMulV2"], Together(|s| math::product(s, ["adj_x", "adj_y"]))),
    (&["Sum"], Each(&[|s| math::spread(s, s.dy())])),
    (&["Mean"], Each(&[math::mean])),
    (&["Max", "Min"], Each(&[math::max])),
    (&["Cumsum"], Each(&[math::cumsum])),
    (&["Softmax"], Each(&[|s| (s.dy() - (s.dy() * s.y()).reduce("Sum", s.int(-1))) * s.y()])),
    (&["LogSoftmax"], Each(&[|s| s.dy() - s.dy().reduce("Sum", s.int(-1)) * s.y().apply("Exp")])),
    (&["LayerNorm"], Together(math::layer_norm)),
    (&["Reshape", "ExpandDims", "Squeeze"], Each(&[|s| s.dy().reshape_like(s.x(0))])),
    (&["BroadcastTo"], Each(&[|s| s.dy().sum_to(s.x(0))])),
    (&["Fill"], Each(&[|s| s.dy().flat().sum_to(s.x(1))])),
    (&["Transpose"], Each(&[array::transpose])),
    (&["ConcatV2"], Together(array::concat)),
    (&["Pack"], Together(array::pack)),
    (&["Unpack"], Each(&[array::unpack])),
    (&["Slice"], Each(&[array::slice])),
    (&["Pad"], Each(&[array::pad])),
    (&["PadV2"], Each(&[array::pad, array::pad_constant])),
    (&["Split"], Each(&[|s| array::split(s, s.x(0))])),
    (&["SplitV"], Each(&[|s| array::split(s, s.x(2))])),
    (&["Tile"], Each(&[array::tile])),
    (&["ReverseV2"], Each(&[|s| s.dy().with("ReverseV2", s.x(1))])),
    (&["ReverseSequence"], Each(&[|s| s.op(s.step.op, &[s.dy(), s.x(1)], &s.attrs(&["seq_dim", "batch_dim"]))])),
    (&["Roll"], Each(&[|s| s.op("Roll", &[s.dy(), -s.x(1), s.x(2)], &[])])),
    (&["MatrixBandPart"], Each(&[|s| s.op("MatrixBandPart", &[s.dy(), s.x(1), s.x(2)], &[])])),
    (&["SpaceToBatchND"], Each(&[|s| s.op("BatchToSpaceND", &[s.dy(), s.x(1).fixed(), s.x(2).fixed()], &[])])),
    (&["BatchToSpaceND"], Each(&[|s| s.op("SpaceToBatchND", &[s.dy(), s.x(1).fixed(), s.x(2).fixed()], &[])])),
    (&["SpaceToDepth"], Each(&[|s| s.op("DepthToSpace", &[s.dy()], &s.attrs(&["block_size"]))])),
    (&["DepthToSpace"], Each(&[|s| s.op("SpaceToDepth", &[s.dy()], &s.attrs(&["block_size"]))])),
    (&["StridedSlice"], Each(&[array::strided_slice])),
    (&["StridedSliceGrad"], Each(&[array::strided_slice_grad])),
    (&["GatherV2"], Each(&[array::gather])),
    (&["GatherNd"], Each(&[|s| s.op("ScatterNd", &[s.x(1).index(), s.dy(), s.x(0).shape()], &s.attrs(POLICY))])),
    (&["ScatterNd"], Each(&[|s| s.op("GatherNd", &[s.dy(), s.x(0)], &s.attrs(POLICY))])),
    (&["TensorScatterAdd"], Each(&[|s| s.dy(), |s| s.op("GatherNd", &[s.dy(), s.x(1)], &s.attrs(POLICY))])),
    (&["TensorScatterSub"], Each(&[|s| s.dy(), |s| -s.op("GatherNd", &[s.dy(), s.x(1)], &s.attrs(POLICY))])),
    (&["UnsortedSegmentSum"], Each(&[array::segment_sum])),
    (&["Const", "NoOp", "Assert", "ReadFile", "WriteFile", "MatchingFiles", "PrintV2", "DisableCopyOnRead"], Nothing),
    (&["RestoreV2", "HashTableV2", "InitializeTableV2", "InitializeTableFromTextFileV2"], Nothing),
    (&["LookupTableImportV2", "LookupTableSizeV2"], Nothing),
    (&["VarHandleOp", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "DestroyResourceOp"], Nothing),
];

pub(super) fn find(op: &str) -> Option<&'static Rule> {
    static BY_NAME: LazyLock<HashMap<&str, &Rule>> =
        LazyLock::new(|| TABLE.iter().flat_map(|(ops, rule)| ops.iter().map(move |op| (*op, rule))).collect());
    BY_NAME.get(op).copied()
}

impl Rule {
    pub(super) fn apply(&self, step: &Backward) -> Result<Vec<Option<Value>>> {
        // A plugin can add kernels for these, but the formulas take no conjugates.
        let mut types = step.inputs.iter().chain(step.outputs).map(Value::dtype);
        if let Some(complex) = types.find(|dtype| matches!(*dtype, DType::COMPLEX64 | DType::COMPLEX128)) {
            return Err(Error::unimplemented(format!("it has no gradient for {complex}")));
        }
        let site = &Site::new(step);
        let terms = match self {
            Each(formulas) => {
                let mut formulas = formulas.iter();
                let term = |(input, wanted): (&Value, &bool)| {
                    let formula = super::is_differentiable(input.dtype()).then(|| formulas.next()).flatten();
                    formula.filter(|_| *wanted).map(|formula| formula(site))
                };
                step.inputs.iter().zip(step.wanted).map(term).collect()
            }
            Together(function) => function(site)?,
            Nothing => vec![None; step.inputs.len()],
        };
        let finish = |(term, input): (Option<Term>, &Value)| match input.dtype() {
            DType::RESOURCE => term.map(Term::value).transpose(),
            dtype => term.map(|term| term.cast(dtype).value()).transpose(),
        };
        terms.into_iter().zip(step.inputs).map(finish).collect()
    }
}

/// Runs the formulas of the inputs whose gradients are wanted.
fn wanted<'a>(s: &Site, formulas: &[&dyn Fn() -> Term<'a>]) -> Terms<'a> {
    Ok(formulas.iter().zip(s.step.wanted).map(|(formula, wanted)| wanted.then(formula)).collect())
}
