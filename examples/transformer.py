"""Trains a small transformer with plugin ops in PyTorch, exports it to ONNX, and serves it from ONNX Runtime.

python examples/transformer.py target/dist/plugins
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

import opdock

TEXT = torch.tensor(list(b"write a kernel once, and train, export and serve with the same library. "))
WIDTH, HEADS, CONTEXT, BATCH = 64, 4, 16, 16


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, kernels: opdock.Ops, llm: opdock.Ops) -> None:
        super().__init__()
        self.kernels, self.llm = kernels, llm
        self.attention_gain, self.mlp_gain = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.ones(WIDTH))
        self.qkv, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.kernels.rms_norm(x, self.attention_gain)).unflatten(-1, (3, HEADS, -1))
        attended = nn.functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.down(self.llm.silu_and_mul(self.up(self.kernels.rms_norm(x, self.mlp_gain))))


class Transformer(nn.Module):  # type: ignore[misc]
    """Gives the logits of the next byte."""

    def __init__(self, kernels: opdock.Ops, llm: opdock.Ops) -> None:
        super().__init__()
        self.kernels, self.llm = kernels, llm
        self.bytes, self.positions = nn.Embedding(128, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks, self.head = nn.Sequential(Block(kernels, llm), Block(kernels, llm)), nn.Linear(WIDTH, 128)

    def forward(self, tokens: Tensor, seed: int = 0) -> Tensor:
        x = self.kernels.affine(self.bytes(tokens) + self.positions(torch.arange(tokens.shape[1])), scale=0.5)
        if self.training:
            x = self.llm.dropout(x, seed, rate=0.05)
        return self.head(self.blocks(x))


def windows(count: int, length: int) -> Tensor:
    return TEXT[(torch.randint(len(TEXT), (count, 1)) + torch.arange(length)) % len(TEXT)]


def train(model: Transformer, steps: int, backend: str) -> None:
    def loss_of(window: Tensor, seed: int) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return model.llm.cross_entropy(model(window[:, :-1], seed), window[:, 1:]).float().mean()

    compiled = torch.compile(loss_of, fullgraph=True, backend=backend)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(steps):
        loss = compiled(windows(BATCH, CONTEXT + 1), step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0 or step == steps - 1:
            print(f"step {step}: loss {loss.item():.3f}")


def serve(model: Transformer, libraries: list[Path]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    for library in libraries:
        opdock.onnxruntime.register(options, library)
    with tempfile.TemporaryDirectory() as folder:
        path, axes = f"{folder}/model.onnx", [{0: "batch", 1: "length"}]
        torch.onnx.export(model, (windows(2, 8),), path, dynamic_shapes=axes, external_data=False, verbose=False)
        return onnxruntime.InferenceSession(path, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugins", type=Path, help="the folder with the example plugins")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--backend", default="inductor", help="the back end of torch.compile")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    libraries = [arguments.plugins / f"libopdock_example_{name}.so" for name in ("kernels", "llm")]
    model = Transformer(*map(opdock.torch.load, libraries))
    train(model, arguments.steps, arguments.backend)
    session = serve(model.eval(), libraries)

    def logits(tokens: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"tokens": np.asarray(tokens)})[0])

    tokens = windows(5, CONTEXT)
    print(f"largest difference from PyTorch: {(logits(tokens) - model(tokens)).abs().max().item():.1e}")
    text = list(b"write a")
    while len(text) < 40:
        text.append(int(logits(torch.tensor([text[-CONTEXT:]]))[0, -1].argmax()))
    print(bytes(text).decode())


if __name__ == "__main__":
    main()
