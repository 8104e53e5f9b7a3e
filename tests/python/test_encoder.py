"""The example `minilm` against ONNX Runtime, on the published weights."""

import subprocess
from functools import partial

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download


def test_the_encoder_agrees_with_onnx_runtime_from_any_scheme(opdock, example_sqlar, dist, tmp_path):
    download = partial(hf_hub_download, cache_dir=dist.parent / "huggingface")
    weights = download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    session = onnxruntime.InferenceSession(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    random = np.random.default_rng(0)
    ids = random.integers(1000, 30000, (8, 128))
    mask = (np.arange(128) < np.array([[128], [127], [100], [64], [33], [9], [2], [1]])).astype(np.int64)
    np.savez(tmp_path / "tokens.npz", input_ids=ids, attention_mask=mask)
    [expected] = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    archived = f"sqlar://{tmp_path}/models.db!/minilm.safetensors"
    opdock("--plugin", example_sqlar, "fs", "cp", weights, archived)
    for index, uri in enumerate([weights, archived]):
        result = tmp_path / f"hidden-{index}.npy"
        command = [dist.parent / "release/minilm", uri, tmp_path / "tokens.npz", result]
        subprocess.run(command, env={"OPDOCK_PLUGIN_PATH": str(example_sqlar)}, check=True)
        np.testing.assert_allclose(np.load(result), expected, rtol=0, atol=1e-4, strict=True)
