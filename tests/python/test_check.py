"""`opdock check` on the standard kernels and `llm`, as shipped. The other examples are in tests/tests/check."""

import json

import numpy as np
from manual import ROOT

WINDOW = """--attr strides=[1,2,2,1] --attr padding='"SAME"'"""
BOXES = "[[0.0,0,1,1],[0,0.125,1,1],[2,2,3,3]] [0.5,0.75,0.25] 2 0.5 0.125"
NORM = "image.npy [1.0,2] [0.5,1] [0.0,1] [1.0,2]"
# The check enlarges the axes of one size together, so each has its own.
SHAPES = {"image.npy": (1, 4, 6, 2), "filter.npy": (3, 5, 2, 7), "transposed.npy": (3, 5, 7, 2), "packed.npy": (2, 16)}
# Calls of the ops for which the check finds none by itself.
SAMPLES = f"""
StridedSliceGrad [3,4] [0,1] [3,4] [2,1] [[1.0,2,3],[4,5,6]]

WriteFile '"mem://sample"' '"some text"'
ReadFile '"samples.txt"'  # this file
MatchingFiles '"*.txt"'
RestoreV2 '"{ROOT}/tests/cases/saved_model/variables/variables"' '["_CHECKPOINTABLE_OBJECT_GRAPH"]' '[""]' \
    --attr dtypes=[string]

Conv2D image.npy filter.npy {WINDOW}
DepthwiseConv2dNative image.npy filter.npy {WINDOW}
Conv2DBackpropInput [1,8,12,7] transposed.npy image.npy {WINDOW}
_PackedConv2D image.npy packed.npy --attr filter_shape=[1,1,2,16] {WINDOW}
_PackedDepthwiseConv2D image.npy [[1.0,2],[3,4]] --attr filter_shape=[2,1,2,1] {WINDOW}
_PackedMatMul image.npy packed.npy --attr matrix_shape=[2,16]
ExtractImagePatches image.npy --attr ksizes=[1,2,2,1] --attr rates=[1,1,1,1] {WINDOW}
FusedBatchNorm {NORM}
FusedBatchNormV2 {NORM}
FusedBatchNormV3 {NORM}
CropAndResize image.npy [[0.0,0.25,1,0.75]] [0] [2,3]
DepthToSpace [[[[1.0,2,3,4],[5,6,7,8]]]] --attr block_size=2
NonMaxSuppressionV3 {BOXES}
NonMaxSuppressionV4 {BOXES}
NonMaxSuppressionV5 {BOXES} 0.5

CheckNumerics [1.0,2] --attr message='"x"'
Einsum [[1.0,2],[3,4]] [[5.0,6],[7,8]] --attr equation='"ab,bc->ac"'
MatrixDiagV3 [1.0,2] 0 -1 -1 0.0
PrintV2 '"printed"'
RaggedBincount [0,2,3] [0,1,1] 2 [1.0,2,3] --attr Tidx=int32
RaggedTensorToTensor [2,3] [1.0,2,3] 0.0 [0,2,3] --attr row_partition_types='["ROW_SPLITS"]'
StringFormat [1.0,2]
StringToNumber '["1.5","-2"]'
"""
# No sample can give a table. differential/test_loading.py compares these with TensorFlow's.
TABLE_OPS = ["InitializeTableFromTextFileV2", "InitializeTableV2", "LookupTableFindV2", "LookupTableImportV2"]


def test_the_standard_kernels_have_no_fault_and_each_one_runs(opdock, tmp_path):
    (tmp_path / "samples.txt").write_text(SAMPLES)
    for name, shape in SHAPES.items():
        np.save(tmp_path / name, np.random.default_rng(0).standard_normal(shape, np.float32))
    flags = ["--samples=samples.txt", "--json", *(f"--skip={op}" for op in TABLE_OPS)]
    result = opdock("check", "opdock_std", *flags, cwd=tmp_path, check=False)
    cases = json.loads(result.stdout)["cases"]
    assert [case for case in cases if case["outcome"] == "failed"] == []
    assert result.returncode == 0

    passed = {case["name"] for case in cases if case["outcome"] == "passed"}
    ops = [op["name"] for op in json.loads(opdock("ops", "--json").stdout)]
    assert len(ops) > 200
    assert [op for op in ops if f"{op}/ordinary" not in passed] == TABLE_OPS
    assert {path.name for path in tmp_path.iterdir()} == {"samples.txt", *SHAPES}


def test_the_llm_example_has_no_fault_and_needs_no_sample(opdock, example_llm):
    result = opdock("check", example_llm, "--json", check=False)
    cases = json.loads(result.stdout)["cases"]
    left = [case for case in cases if case["outcome"] != "passed" and not case["name"].endswith("/scalars")]
    assert (left, result.returncode) == ([], 0)

    wanted = "RotaryEmbedding/strides RotaryEmbedding/optional AppendRows/indices CrossEntropy/tangent SiluAndMul/batch"
    assert {f"llm.{name}" for name in wanted.split()} <= {case["name"] for case in cases}
