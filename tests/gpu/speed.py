"""Measures the example beside PyTorch's own ops, in turns, and fails if it misses a target."""

import itertools
import statistics
import sys
import time

import torch
from layout import EXAMPLE

import opdock

ops = opdock.torch.load(EXAMPLE)
ROUNDS = 41


def on_the_gpu(function, calls=20):
    """Microseconds a call. They all wait behind other work, so the host's time does not count."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(10_000_000)
    start.record()
    for _ in range(calls):
        function()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3 / calls


def on_the_host(function, calls=500):
    """Microseconds a call. There are too few to fill the stream's queue."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) * 1e6 / calls


def compare(title, measure, own, peers):
    """`peers` has a function and a target for each name. Gives whether all targets hold."""
    functions = [own, *(function for function, _ in peers.values())]
    rounds = [[measure(function) for function in functions] for _ in range(ROUNDS + 1)][1:]
    ours, *others = map(statistics.median, zip(*rounds, strict=True))
    print(f"{title}: {ours:.2f} us")
    holds = True
    for (name, (_, target)), theirs in zip(peers.items(), others, strict=True):
        is_met = target is None or ours / theirs <= target
        verdict = "" if target is None else f" (at most {target}x){'' if is_met else ' MISSED'}"
        print(f"    {ours / theirs:.2f}x {name}, {theirs:.2f} us{verdict}")
        holds &= is_met
    return holds


def large():
    # The inputs take turns, since one alone would partly stay in the cache.
    inputs = itertools.cycle(torch.randn(4, 8192, 4096, dtype=torch.bfloat16, device="cuda"))
    weight = torch.randn(4096, dtype=torch.bfloat16, device="cuda")
    peers = {
        "torch.rms_norm": (lambda: torch.rms_norm(next(inputs), (4096,), weight, 1e-6), 1.0),
        "a copy on the device": (lambda: next(inputs).clone(), 1.25),
    }
    yield compare("RmsNorm, 8192 x 4096 bfloat16", on_the_gpu, lambda: ops.rms_norm(next(inputs), weight), peers)

    x, dy = next(inputs).requires_grad_(), next(inputs)
    y = torch.rms_norm(x, (4096,), weight.requires_grad_(), 1e-6)
    peers = {"PyTorch's": (lambda: torch.autograd.grad(y, (x, weight), dy, retain_graph=True), None)}
    yield compare("Its gradient", on_the_gpu, lambda: ops.rms_norm_grad(x.detach(), weight.detach(), dy), peers)


def small():
    x, weight = torch.randn(4, 64, device="cuda"), torch.randn(64, device="cuda")
    peers = {"torch.mul": (lambda: torch.mul(x, 2.0), 1.25), "torch.neg": (lambda: torch.neg(x), None)}
    yield compare("A small Affine, on the host", on_the_host, lambda: ops.affine(x, scale=2.0), peers)
    peers = {"torch.rms_norm": (lambda: torch.rms_norm(x, (64,), weight, 1e-6), 1.25)}
    yield compare("A small RmsNorm, on the host", on_the_host, lambda: ops.rms_norm(x, weight), peers)


sys.exit(not all([*large(), *small()]))
