"""Answers a prompt with SmolLM2 twice, as published and on the ops of the example `llm`, and compares the tokens."""

import argparse
import copy
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from fused import fuse, new_cache
from transformers import AutoModelForCausalLM, AutoTokenizer

import opdock.torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Models:
    """The stock model and the fused one. Both are in float32: in 16 bits, rounding decides between close tokens."""

    def __init__(self, plugin: Path, cache_dir: Path | None = None) -> None:
        self.ops = opdock.torch.load(plugin)
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL, cache_dir=cache_dir, padding_side="left")
        self.stock = AutoModelForCausalLM.from_pretrained(MODEL, cache_dir=cache_dir, dtype=torch.float32)
        self.fused = copy.deepcopy(self.stock)
        fuse(self.fused, self.ops)

    def generators(self, prompts: list[str], tokens: int) -> dict[str, Callable[[], list[list[int]]]]:
        """For each model, a function that gives at most so many tokens of its answer to each prompt."""
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        inputs = self.tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        start = inputs["input_ids"].shape[1]

        def generate(model: torch.nn.Module, **options: object) -> list[list[int]]:
            with torch.inference_mode():
                sequences = model.generate(**inputs, max_new_tokens=tokens, do_sample=False, **options)
            return [sequence[start:] for sequence in sequences.tolist()]

        return {
            "stock": lambda: generate(self.stock),
            "fused": lambda: generate(self.fused, cache=new_cache(self.fused, start + tokens, self.ops)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", type=Path, help="the path of libopdock_example_llm.so")
    parser.add_argument("prompts", nargs="*", default=["Why is the sky blue?"], help="answered as one batch")
    parser.add_argument("--tokens", type=int, default=64, help="the most tokens in an answer")
    args = parser.parse_args()

    models, answers = Models(args.plugin), {}
    for name, generate in models.generators(args.prompts, args.tokens).items():
        start = time.perf_counter()
        answers[name] = generate()
        print(f"{name}, in {time.perf_counter() - start:.2f} s:")
        print(*models.tokenizer.batch_decode(answers[name], skip_special_tokens=True), sep="\n", end="\n\n")
    if answers["fused"] != answers["stock"]:
        sys.exit("The tokens differ.")
    print("The tokens are the same.")


if __name__ == "__main__":
    main()
