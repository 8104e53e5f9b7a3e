//! Valid calls of the standard ops, from which the tests make extreme ones.

use opdock_host::{AttrValue, DType, Tensor};

use crate::{BINARY, Call, UNARY, call, flags, floats, int, ints, text};

/// Valid calls on a matrix of these dims, of every op that reads one. All integers in them are `int64`.
pub fn calls_on(rows: usize, columns: usize) -> Vec<Call> {
    let (x, dims) = (|| floats(&[rows, columns]), || ints(&[rows as i64, columns as i64]));
    let whole = || [ints(&[0, 0]), dims(), ints(&[1, 1])];
    let mut calls = vec![
        call("Reshape", [x(), dims()]),
        call("ExpandDims", [x(), int(1)]),
        call("Squeeze", [floats(&[rows, 1, columns])]).with("squeeze_dims", [1]),
        call("Transpose", [x(), ints(&[1, 0])]),
        call("Unpack", [floats(&[rows, 2, columns])]).with("num", 2).with("axis", 1),
        call("Pad", [x(), ints(&[0, (columns == 0).into(), 0, (rows == 0).into()]).reshape(&[2, 2]).unwrap()]),
        call("Slice", [x(), ints(&[0, 0]), dims()]),
        call("Slice", [floats(&[rows, 2, columns]), ints(&[0, 1, 0]), ints(&[-1, 1, -1])]),
        call("GatherV2", [floats(&[rows, 2, columns]), ints(&[1, 0]), int(1)]).with("batch_dims", 0),
        call("Fill", [dims(), floats(&[])]),
        call("BroadcastTo", [floats(&[1]), dims()]),
        call("BroadcastGradientArgs", [dims(), ints(&[1, 1])]),
        call("InvertPermutation", [ints(&[1, 0])]),
        call("Cast", [x()]).with("DstT", DType::F16),
        call("Shape", [x()]).with("out_type", DType::I64),
        call("Assert", [Tensor::scalar(true), x()]).with("summarize", 3),
        call("SelectV2", [Tensor::scalar(true), x(), floats(&[1, 1])]),
        call("BiasAdd", [floats(&[rows, columns, 2]), floats(&[2])]),
        call("BiasAdd", [floats(&[rows, 2, columns]), floats(&[2])]).with("data_format", "NCHW"),
        call("LayerNorm", [floats(&[rows, columns, 2]), floats(&[2]), floats(&[2])]),
        call("ArgMax", [floats(&[rows, 2, columns]), int(1)]),
        call("UnsortedSegmentSum", [floats(&[2, rows, columns]), ints(&[1, 0]), int(2)]),
        call("MatMul", [x(), floats(&[columns, rows.min(columns)])]),
        call("BatchMatMulV2", [floats(&[rows, columns, 2]), floats(&[2, 2])]),
    ];
    for axis in [0, 1] {
        calls.extend([call("ConcatV2", [x(), x(), int(axis)]), call("Pack", [x(), x()]).with("axis", axis)]);
    }
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
    let unmasked = |call| masks.into_iter().fold(call, |call: Call, mask| call.with(mask, 0));
    calls.push(unmasked(call("StridedSlice", [&[x()][..], &whole()].concat())));
    calls.push(unmasked(call("StridedSliceGrad", [&[dims()][..], &whole(), &[x()]].concat())));
    let reversed = [floats(&[2, rows, columns]), ints(&[1, -1]), ints(&[2, 0]), ints(&[1, -2])];
    calls.push(call("StridedSlice", reversed).with("shrink_axis_mask", 1).with("end_mask", 2));
    for op in ["Sum", "Mean", "Prod", "Min", "Max"] {
        calls.extend([call(op, [floats(&[rows, 2, columns]), int(1)]), call(op, [x(), ints(&[0, 1])])]);
    }
    calls.extend(UNARY.iter().chain(&["Softmax", "LogSoftmax", "ZerosLike", "OnesLike"]).map(|op| call(op, [x()])));
    calls.extend(BINARY.iter().chain(&["Equal", "Less", "Greater"]).map(|op| call(op, [x(), floats(&[1, 1])])));
    calls.push(call("AddN", [x(), x(), x()]));
    [calls, moves(rows, columns), computations(rows, columns)].concat()
}

fn pairs(amounts: &[i64]) -> Tensor {
    ints(amounts).reshape(&[amounts.len() / 2, 2]).unwrap()
}

fn moves(rows: usize, columns: usize) -> Vec<Call> {
    let (x, thick) = (|| floats(&[rows, columns]), || floats(&[2, rows, columns]));
    let (image, place) = (|| floats(&[rows, 2, 2, 4 * columns]), || ints(&[1]).reshape(&[1, 1]).unwrap());
    let (slice, one) = (|| floats(&[1, rows, columns]), || Tensor::scalar(1));
    let unit = || AttrValue::from([1, 1, 1, 1]);
    vec![
        call("PadV2", [thick(), pairs(&[1, 0, 0, 0, 0, 0]), floats(&[])]),
        call("MirrorPad", [thick(), pairs(&[1, 2, 0, 0, 0, 0])]).with("mode", "SYMMETRIC"),
        call("Tile", [x(), ints(&[2, 1])]),
        call("ReverseV2", [x(), ints(&[1, 0])]),
        call("ReverseSequence", [thick(), ints(&[0, rows as i64])]).with("seq_dim", 1).with("batch_dim", 0),
        call("Roll", [x(), ints(&[1, -2]), ints(&[0, 1])]),
        call("Split", [Tensor::scalar(0), thick()]).with("num_split", 2),
        call("SplitV", [x(), ints(&[0, -1]), one()]).with("num_split", 2),
        call("SpaceToBatchND", [image(), ints(&[2, 1]), pairs(&[1, 1, 0, 0])]),
        call("BatchToSpaceND", [thick(), ints(&[2]), pairs(&[0, 0])]),
        call("SpaceToDepth", [image()]).with("block_size", 2),
        call("DepthToSpace", [image()]).with("block_size", 2),
        call("ExtractImagePatches", [image()])
            .with("ksizes", unit())
            .with("strides", unit())
            .with("rates", unit())
            .with("padding", "SAME"),
        call("OneHot", [Tensor::zeros(DType::U8, &[rows, columns]).unwrap(), one(), floats(&[]), floats(&[])])
            .with("axis", 1),
        call("MatrixBandPart", [x(), int(-1), int(0)]),
        call("GatherNd", [thick(), place()]),
        call("ScatterNd", [place(), slice(), ints(&[2, rows as i64, columns as i64])]),
        call("TensorScatterUpdate", [thick(), place(), slice()]),
        call("TensorScatterMax", [thick(), place(), slice()]),
        call("Where", [x()]),
        call("Select", [flags(&[2]), thick(), thick()]),
        call("RaggedTensorToTensor", [ints(&[-1, 2, -1, -1]), thick(), floats(&[]), ints(&[0, 0, 2])])
            .with("row_partition_types", ["ROW_SPLITS"]),
        call("RaggedTensorToTensor", [int(-1), thick(), floats(&[]), int(2), ints(&[0, 1])])
            .with("row_partition_types", ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]),
    ]
}

fn computations(rows: usize, columns: usize) -> Vec<Call> {
    let (x, thick) = (|| floats(&[rows, columns]), || floats(&[rows, columns, 2]));
    let mut calls = vec![
        call("Range", [int(0), int(3), int(1)]),
        call("Cumsum", [x(), int(0)]),
        call("Cumprod", [x(), int(1)]),
        call("All", [flags(&[rows, 2, columns]), int(1)]),
        call("ClipByValue", [x(), floats(&[]), x()]),
        call("TopKV2", [thick(), int(1)]),
        call("UnsortedSegmentMax", [floats(&[2, rows, columns]), ints(&[1, 0]), int(2)]),
        call("DenseBincount", [ints(&[1, 0]), int(2), floats(&[0])]),
        call("RaggedBincount", [ints(&[0, 1, 2]), ints(&[1, 0]), int(2), floats(&[2])]),
        call("Einsum", [thick(), x()]).with("equation", "abc,ab->cba"),
        call("RFFT", [thick(), Tensor::from_slice(&[1], &[2]).unwrap()]),
        call("StringFormat", [x()]).with("summarize", 1),
        call("AsString", [x()]).with("precision", 2).with("width", 3),
        call("StringSplitV2", [text("a b").reshape(&[1]).unwrap(), text("")]).with("maxsplit", 1),
    ];
    calls.extend(
        ["Div", "FloorDiv", "FloorMod", "LeftShift", "RightShift"].map(|op| call(op, [ints(&[7, -7]), ints(&[2, -1])])),
    );
    calls
}
