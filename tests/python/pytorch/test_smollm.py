"""The example that puts the ops of `llm` into a published language model."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples/smollm/generate.py"


def test_the_fused_model_answers_a_padded_batch_with_the_tokens_of_the_stock_one(example_llm, dist):
    prompts = ["What is the capital of France?", "Hi"]
    result = subprocess.run(
        [sys.executable, EXAMPLE, example_llm, *prompts, "--tokens", "10"],
        env=os.environ | {"HF_HUB_CACHE": str(dist.parent / "huggingface")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("Paris") == 2
    assert result.stdout.endswith("The tokens are the same.\n")
