"""The all-MiniLM-L6-v2 encoder on the standard ops, beside ONNX Runtime on the same model."""

import subprocess
from functools import partial

import numpy as np
from huggingface_hub import hf_hub_download

from harness import Setting, compare, heading, median_ns
from kernels import session, with_threads


def run(setting: Setting) -> None:
    download = partial(hf_hub_download, cache_dir=setting.dist.parent / "huggingface")
    weights = download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    model = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (8, 128))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    tokens, result = setting.scratch / "tokens.npz", setting.scratch / "hidden.npy"
    np.savez(tokens, input_ids=ids, attention_mask=feeds["attention_mask"])

    def ours(threads: int) -> float:
        command = [str(word) for word in [setting.bench.parent / "minilm", weights, tokens, result, threads, 5]]
        return float(subprocess.check_output(command).split()[0]) * 1e6

    def peer(threads: int) -> float:
        call = partial(session(model, threads).run, None, feeds)
        np.testing.assert_allclose(np.load(result), call()[0], rtol=0, atol=1e-4)
        return median_ns(call)

    heading("The all-MiniLM-L6-v2 encoder")
    for threads in (1, 2):
        work = with_threads("8 x 128 tokens", threads)
        compare(work, partial(ours, threads), "ONNX Runtime", partial(peer, threads), 1.25, rounds=5)
