"""The main job on real input: a published model's embeddings, through a plugin kernel, into a plugin filesystem."""

import io
import sqlite3
import zlib
from contextlib import closing

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
INPUTS = ["embeddings.word_embeddings.weight", "embeddings.LayerNorm.weight"]


def test_rms_norm_of_real_embeddings_reaches_an_archive(opdock, example_kernels, example_sqlar, dist, tmp_path):
    model = hf_hub_download(MODEL, "model.safetensors", cache_dir=dist.parent / "huggingface")
    archive = tmp_path / "results.db"
    plugins = ["--plugin", example_kernels, "--plugin", example_sqlar]
    inputs = [f"{model}#{name}" for name in INPUTS]
    opdock(*plugins, "run", "RmsNorm", *inputs, "--output", f"sqlar://{archive}!/minilm/normed.npy")

    with closing(sqlite3.connect(archive)) as database:
        size, data = database.execute("SELECT sz, data FROM sqlar WHERE name = 'minilm/normed.npy'").fetchone()
    result = np.load(io.BytesIO(data if len(data) == size else zlib.decompress(data)))
    with safe_open(model, "numpy") as tensors:
        x, weight = (tensors.get_tensor(name).astype(np.float64) for name in INPUTS)
    assert (result.dtype, result.shape) == (np.float32, (30522, 384))
    expected = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)
