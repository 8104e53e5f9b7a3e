"""Differentiates a call by the rules that its op declares. All sequences have an item for each tensor."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import tensorflow as tf

from opdock import _rules
from opdock._rules import Wiring
from opdock._schema import Signature
from opdock.errors import Error

Run = Callable[[Signature, Sequence[Any]], list[Any]]


def _apply(
    run: Run, wiring: Wiring, inputs: Sequence[Any], results: Sequence[Any], seeds: Sequence[Any]
) -> dict[int, Any]:
    sources = {"input": inputs, "result": results, "seed": seeds}

    def operand(kind: str, index: int) -> Any:
        if kind in sources:
            return tf.convert_to_tensor(sources[kind][index])
        return tf.zeros_like(sources[kind.removeprefix("zeros_like_")][index])

    found = run(wiring.signature, [operand(*source) for source in wiring.sources])
    return {index: own for index, own in zip(wiring.targets, found, strict=True) if index is not None}


def _or_zeros(seeds: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    return [tf.zeros_like(own) if seed is None else seed for seed, own in zip(seeds, tensors, strict=True)]


def _is_inexact(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_complex)


def _left_out(wiring: Wiring, index: int) -> Error | None:
    try:
        wiring.check_covers(index)
    except Error as error:
        return type(error)(f"{error}; if it needs none, pass it through tf.stop_gradient")
    return None


def gradient(
    run: Run,
    signature: Signature,
    inputs: Sequence[Any],
    results: Sequence[Any],
    seeds: Sequence[Any],
    unwanted: Container[int],
    fail: Callable[[str], Any],
) -> list[Any]:
    """`fail` gives a scalar that cannot be computed, with a message."""
    wiring = _rules.wire(signature, "gradient")
    found = _apply(run, wiring, inputs, results, _or_zeros(seeds, results))
    for index, tensor in enumerate(inputs):
        if index not in unwanted and (error := _left_out(wiring, index)):
            if tf.executing_eagerly():
                raise error
            # A graph does not say which gradients it wants, but drops the others. So this one fails if it is computed.
            found[index] = tf.fill(tf.shape(tensor), tf.cast(fail(str(error)), tensor.dtype))
    return [found.get(index) if _is_inexact(tensor) else None for index, tensor in enumerate(inputs)]


def tangent(
    run: Run, signature: Signature, inputs: Sequence[Any], results: Sequence[Any], seeds: Sequence[Any]
) -> list[Any]:
    """TensorFlow calls this in a graph, with zeros for the inputs that do not move."""
    if not any(map(_is_inexact, results)):
        return [None] * len(results)
    wiring, seeds = _rules.wire(signature, "tangent"), _or_zeros(seeds, inputs)
    for index, seed in enumerate(seeds):
        if error := _left_out(wiring, index):
            tf.debugging.Assert(tf.reduce_all(tf.equal(seed, 0)), [str(error)])
    found = _apply(run, wiring, inputs, results, seeds)
    return [found.get(index) if _is_inexact(tensor) else None for index, tensor in enumerate(results)]
