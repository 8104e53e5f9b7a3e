"""`opdock check` on the standard kernels and `llm`, as shipped. The other examples are in tests/tests/check."""

import json

# Calls of the ops for which the check finds none by itself.
SAMPLES = """
StridedSliceGrad [3,4] [0,1] [3,4] [2,1] [[1.0,2,3],[4,5,6]]

WriteFile '"mem://sample"' '"some text"'
ReadFile '"samples.txt"'  # this file
MatchingFiles '"*.txt"'
"""


def test_the_standard_kernels_have_no_fault_and_each_one_runs(opdock, tmp_path):
    (tmp_path / "samples.txt").write_text(SAMPLES)
    result = opdock("check", "opdock_std", "--samples", "samples.txt", "--json", cwd=tmp_path, check=False)
    cases = json.loads(result.stdout)["cases"]
    assert [case for case in cases if case["outcome"] == "failed"] == []
    assert result.returncode == 0

    passed = {case["name"] for case in cases if case["outcome"] == "passed"}
    ops = [op["name"] for op in json.loads(opdock("ops", "--json").stdout)]
    assert len(ops) > 70
    assert [op for op in ops if f"{op}/ordinary" not in passed] == []
    assert [path.name for path in tmp_path.iterdir()] == ["samples.txt"]


def test_the_llm_example_has_no_fault_and_needs_no_sample(opdock, example_llm):
    result = opdock("check", example_llm, "--json", check=False)
    cases = json.loads(result.stdout)["cases"]
    left = [case for case in cases if case["outcome"] != "passed" and not case["name"].endswith("/scalars")]
    assert (left, result.returncode) == ([], 0)

    wanted = "RotaryEmbedding/strides RotaryEmbedding/optional AppendRows/indices CrossEntropy/tangent SiluAndMul/batch"
    assert {f"llm.{name}" for name in wanted.split()} <= {case["name"] for case in cases}
