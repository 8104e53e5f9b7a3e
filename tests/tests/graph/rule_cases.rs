//! Calls of every op that has a gradient, on `double`s, in each form that its rule treats differently.

use opdock_host::{AttrValue, DType, Tensor};

#[derive(Debug)]
pub struct Case {
    pub op: &'static str,
    pub inputs: Vec<Tensor>,
    pub attrs: Vec<(&'static str, AttrValue)>,
}

/// Numbers of either sign with a size from 0.3 to 1.5, which differ from tensor to tensor.
pub fn floats(dims: &[usize]) -> Tensor {
    thread_local!(static DRAWN: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    let draw = |_| {
        let turn = f64::from(DRAWN.replace(DRAWN.get() + 1)) * 0.618_033_988_749_895;
        (0.3 + 1.2 * turn.fract()) * (turn * 7.0).cos().signum()
    };
    Tensor::from_vec(dims, (0..dims.iter().product::<usize>()).map(draw).collect()).unwrap()
}

fn positive(dims: &[usize]) -> Tensor {
    Tensor::from_vec(dims, floats(dims).as_slice::<f64>().unwrap().iter().map(|x| x.abs()).collect()).unwrap()
}

fn ints(dims: &[usize], values: &[i32]) -> Tensor {
    Tensor::from_slice(dims, values).unwrap()
}

fn list(values: &[i32]) -> Tensor {
    ints(&[values.len()], values)
}

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut case = |op, inputs: &[Tensor], attrs: &[(&'static str, AttrValue)]| {
        cases.push(Case { op, inputs: inputs.to_vec(), attrs: attrs.to_vec() });
    };
    arithmetic(&mut case);
    functions(&mut case);
    reductions(&mut case);
    moves(&mut case);
    rearrangements(&mut case);
    gathers(&mut case);
    cases
}

type Add<'a> = &'a mut dyn FnMut(&'static str, &[Tensor], &[(&'static str, AttrValue)]);

fn arithmetic(case: Add) {
    for op in "Identity Neg Abs Sign Square Relu Exp Tanh Sigmoid Erf Erfc Gelu Softmax LogSoftmax".split(' ') {
        case(op, &[floats(&[2, 3])], &[]);
    }
    for op in ["Sqrt", "Rsqrt", "Log", "Log1p"] {
        case(op, &[positive(&[4])], &[]);
    }
    case("Gelu", &[floats(&[4])], &[("approximate", true.into())]);
    case("Cast", &[floats(&[4])], &[("DstT", DType::F32.into())]);
    for op in ["Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference", "Pow"] {
        let first = if op == "Pow" { positive } else { floats };
        case(op, &[first(&[3]), floats(&[3])], &[]);
        case(op, &[first(&[2, 1, 2]), floats(&[3, 1])], &[]);
        case(op, &[first(&[]), floats(&[2])], &[]);
    }
    case("AddN", &[floats(&[2]), floats(&[2]), floats(&[2])], &[]);
    case("BiasAdd", &[floats(&[2, 1, 3]), floats(&[3])], &[]);
    case("BiasAdd", &[floats(&[2, 3]), floats(&[3])], &[("data_format", "NCHW".into())]);
    case("BiasAdd", &[floats(&[2, 2, 1, 3]), floats(&[2])], &[("data_format", "NCHW".into())]);
    case("SelectV2", &[Tensor::from_slice(&[2, 1], &[true, false]).unwrap(), floats(&[3]), floats(&[])], &[]);
    for (a, b) in [(false, false), (false, true), (true, false), (true, true)] {
        let (left, right) = (if a { [3, 2] } else { [2, 3] }, if b { [1, 3] } else { [3, 1] });
        case("MatMul", &[floats(&left), floats(&right)], &[("transpose_a", a.into()), ("transpose_b", b.into())]);
        let operands = [floats(&[&[2, 1], &left[..]].concat()), floats(&[&[2], &right[..]].concat())];
        case("BatchMatMulV2", &operands, &[("adj_x", a.into()), ("adj_y", b.into())]);
    }
    case("LayerNorm", &[floats(&[2, 4]), floats(&[4]), floats(&[4])], &[]);
    case("LayerNorm", &[floats(&[3]), floats(&[3]), floats(&[3])], &[("epsilon", 1.into())]);
}

fn functions(case: Add) {
    let vector = |values: &[f64]| Tensor::from_slice(&[values.len()], values).unwrap();
    let everywhere = "Snapshot Floor Ceil Rint Round Reciprocal Inv Expm1 Sin Cos Atan Sinh Cosh Asinh Relu6 LeakyRelu Elu \
                      Selu Softplus Softsign";
    for op in everywhere.split(' ') {
        case(op, &[vector(&[-2.25, -0.75, 0.375, 1.25, 6.25][..if op.contains("Relu") { 5 } else { 4 }])], &[]);
    }
    for op in ["Tan", "Asin", "Acos", "Atanh"] {
        case(op, &[vector(&[-0.75, 0.125, 0.5])], &[]);
    }
    case("Acosh", &[vector(&[1.5, 3.0])], &[]);
    case("LeakyRelu", &[floats(&[4])], &[("alpha", 1.5.into())]);
    case("CheckNumerics", &[floats(&[2])], &[("message", "why".into())]);
    case("EnsureShape", &[floats(&[2])], &[("shape", opdock_host::Shape::new([None]).into())]);
    case("IdentityN", &[floats(&[2]), floats(&[])], &[]);
    for op in ["Div", "DivNoNan", "FloorDiv", "TruncateDiv", "FloorMod", "Mod", "TruncateMod", "Atan2"] {
        case(op, &[vector(&[-2.5, 1.75]).reshape(&[2, 1]).unwrap(), vector(&[0.75, -1.0, 2.0])], &[]);
    }
    case("Select", &[Tensor::from_slice(&[2], &[true, false]).unwrap(), floats(&[2, 3]), floats(&[2, 3])], &[]);
    for (exclusive, reverse) in [(false, false), (true, false), (true, true)] {
        case(
            "Cumsum",
            &[floats(&[2, 3]), Tensor::scalar(-1)],
            &[("exclusive", exclusive.into()), ("reverse", reverse.into())],
        );
    }
}

fn reductions(case: Add) {
    for op in ["Sum", "Mean", "Max", "Min"] {
        case(op, &[floats(&[2, 3]), Tensor::scalar(0_i64)], &[]);
        case(op, &[floats(&[2, 3, 2]), list(&[-1, 0])], &[]);
        case(op, &[floats(&[2, 3]), list(&[1])], &[("keep_dims", true.into())]);
        case(op, &[floats(&[]), list(&[])], &[]);
    }
}

fn moves(case: Add) {
    case("Reshape", &[floats(&[2, 3]), list(&[-1, 2])], &[]);
    case("ExpandDims", &[floats(&[2, 3]), Tensor::scalar(-2)], &[]);
    case("Squeeze", &[floats(&[1, 3, 1])], &[]);
    case("BroadcastTo", &[floats(&[2, 1]), list(&[2, 2, 3])], &[]);
    case("Fill", &[list(&[2, 3]), floats(&[])], &[]);
    case("Fill", &[list(&[]), floats(&[1])], &[]);
    case("Transpose", &[floats(&[2, 3, 2]), list(&[1, -1, 0])], &[]);
    case("ConcatV2", &[floats(&[2, 1]), floats(&[2, 0]), floats(&[2, 3]), Tensor::scalar(-1)], &[]);
    case("ConcatV2", &[floats(&[1, 2]), floats(&[2, 2]), list(&[0])], &[]);
    case("Pack", &[floats(&[3]), floats(&[3])], &[("axis", (-1).into())]);
    case("Unpack", &[floats(&[3, 2])], &[("num", 2.into()), ("axis", 1.into())]);
    case("Slice", &[floats(&[3, 4]), list(&[1, 1]), list(&[-1, 2])], &[]);
    case("Slice", &[floats(&[]), list(&[]), list(&[])], &[]);
    case("Pad", &[floats(&[2, 2]), ints(&[2, 2], &[1, 0, 2, 1])], &[]);
    let masks = [("end_mask", 4.into()), ("new_axis_mask", 2.into()), ("shrink_axis_mask", 1.into())];
    let [begin, end, strides] = [list(&[1, 0, 3]), list(&[2, 0, 0]), list(&[1, 1, -2])];
    case("StridedSlice", &[floats(&[2, 4]), begin.clone(), end.clone(), strides.clone()], &masks);
    case("StridedSliceGrad", &[list(&[2, 4]), begin, end, strides, floats(&[1, 2])], &masks);
}

fn rearrangements(case: Add) {
    case("PadV2", &[floats(&[2, 2]), ints(&[2, 2], &[1, 0, 2, 1]), floats(&[])], &[]);
    case("Split", &[Tensor::scalar(-1), floats(&[2, 4])], &[("num_split", 2.into())]);
    case("Split", &[Tensor::scalar(0), floats(&[2])], &[("num_split", 1.into())]);
    case("SplitV", &[floats(&[4, 2]), list(&[1, -1]), Tensor::scalar(0)], &[("num_split", 2.into())]);
    case("Tile", &[floats(&[2, 3]), list(&[3, 2])], &[]);
    case("Tile", &[floats(&[]), list(&[])], &[]);
    case("ReverseV2", &[floats(&[2, 3]), list(&[-1])], &[]);
    case("ReverseSequence", &[floats(&[3, 2]), list(&[2, 3])], &[("seq_dim", 0.into()), ("batch_dim", 1.into())]);
    case("Roll", &[floats(&[2, 3]), list(&[2]), list(&[1])], &[]);
    case("MatrixBandPart", &[floats(&[3, 3]), Tensor::scalar(1), Tensor::scalar(0)], &[]);
    case("SpaceToBatchND", &[floats(&[1, 3, 2]), list(&[2]), ints(&[1, 2], &[1, 0])], &[]);
    case("BatchToSpaceND", &[floats(&[2, 2, 2]), list(&[2]), ints(&[1, 2], &[0, 1])], &[]);
    case("SpaceToDepth", &[floats(&[1, 2, 4, 1])], &[("block_size", 2.into())]);
    case("DepthToSpace", &[floats(&[1, 1, 2, 4])], &[("block_size", 2.into())]);
}

fn gathers(case: Add) {
    let (rows, ignore) = (|| ints(&[3, 1], &[2, 0, 2]), [("bad_indices_policy", "IGNORE".into())]);
    case("GatherNd", &[floats(&[3, 2]), rows()], &[]);
    case("GatherNd", &[floats(&[2, 2]), rows()], &ignore);
    case("ScatterNd", &[rows(), floats(&[3, 2]), list(&[3, 2])], &[]);
    for op in ["TensorScatterAdd", "TensorScatterSub"] {
        case(op, &[floats(&[3, 2]), rows(), floats(&[3, 2])], &[]);
    }
    case("GatherV2", &[floats(&[3, 2]), ints(&[2, 2], &[2, 0, 2, 2]), Tensor::scalar(0)], &[]);
    case("GatherV2", &[floats(&[2, 3, 2]), Tensor::scalar(1_i16), Tensor::scalar(-2)], &[]);
    let picks = ints(&[2, 3], &[1, 1, 0, 0, 1, 0]);
    case("GatherV2", &[floats(&[2, 2, 2, 2]), picks, Tensor::scalar(2)], &[("batch_dims", 1.into())]);
    let picks = ints(&[2, 2, 1], &[2, 0, 1, 1]);
    case("GatherV2", &[floats(&[2, 2, 3]), picks, Tensor::scalar(-1)], &[("batch_dims", (-1).into())]);
    case("UnsortedSegmentSum", &[floats(&[2, 2, 2]), ints(&[2, 2], &[2, -1, 0, 2]), Tensor::scalar(3)], &[]);
    case("UnsortedSegmentSum", &[floats(&[2]), Tensor::scalar(1), Tensor::scalar(2_i64)], &[]);
}

/// Calls with an empty input or output, and with sizes too large for finite differences.
pub fn extremes() -> Vec<Case> {
    let case = |op, inputs: &[Tensor], attrs: &[_]| Case { op, inputs: inputs.to_vec(), attrs: attrs.to_vec() };
    let many = Tensor::from_vec(&[70_000, 1], (0..70_000).map(|row| row % 2).collect::<Vec<i32>>()).unwrap();
    vec![
        case("Mul", &[floats(&[0, 2]), floats(&[1, 2])], &[]),
        case("Mean", &[floats(&[0, 2]), list(&[1])], &[]),
        case("Max", &[floats(&[2, 0]), list(&[1])], &[]),
        case("Reshape", &[floats(&[3, 0, 2]), list(&[0])], &[]),
        case("MatMul", &[floats(&[2, 0]), floats(&[0, 3])], &[]),
        case("BiasAdd", &[floats(&[0, 2, 3]), floats(&[2])], &[("data_format", "NCHW".into())]),
        case("LayerNorm", &[floats(&[0, 2]), floats(&[2]), floats(&[2])], &[]),
        case("GatherV2", &[floats(&[3, 2]), list(&[]), Tensor::scalar(0)], &[]),
        case("GatherV2", &[floats(&[0, 2]), ints(&[0, 1], &[]), Tensor::scalar(1)], &[("batch_dims", 1.into())]),
        case("GatherV2", &[floats(&[70_000, 2]), many, Tensor::scalar(1)], &[("batch_dims", 1.into())]),
        case("UnsortedSegmentSum", &[floats(&[2, 3]), list(&[-1, -2]), Tensor::scalar(0)], &[]),
    ]
}
