"""Runs an op under `jit_compile`, as a module of StableHLO with one custom call of the handler that JAX uses too."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

# `tf.raw_ops` lacks the ops of the compiler.
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_call_module

from opdock import _native, _sizes
from opdock._schema import Signature, Spec
from opdock.errors import UnimplementedError
from opdock.tensorflow import _derivatives, _nodes, _stablehlo

_MODULE_VERSION = 9


@functools.cache
def register_handler() -> None:
    _native.tensorflow_xla_handler()


def run(signature: Signature, inputs: Sequence[Any]) -> list[Any]:
    """Takes and gives the tensors in a row."""
    op = signature.op
    register_handler()
    description = _native.xla_description("TensorFlow", signature.native)
    _native.xla_prepare(description, "cpu", [])

    changed = [index for index in range(len(inputs)) if op.inputs[signature.input_arg(index)].is_mut]

    def call(*tensors: Any) -> list[Any]:
        results = list(zip(signature.result_types, _result_shapes(signature, tensors), strict=True))
        with tf.name_scope(op.bare_name):
            return _custom_call(description, tensors, results, changed, op.is_stateful)

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def differentiable(*tensors: Any) -> tuple[list[Any], Any]:
        results = call(*tensors)
        return results, lambda *seeds: _derivatives.gradient(run, signature, tensors, results, seeds, (), _fail)

    if op.is_differentiable and inputs and signature.result_types:
        return list(differentiable(*inputs))
    return call(*map(tf.stop_gradient, inputs))


def _fail(message: str) -> Any:
    return _custom_call(f"!{message}", [], [("float32", ())], [], is_stateful=False)[0]


def _custom_call(
    description: str,
    inputs: Sequence[Any],
    results: Sequence[tuple[str, Sequence[Any]]],
    changed: Sequence[int],
    is_stateful: bool,
) -> list[Any]:
    """Each result has a type and a shape."""
    ranked = (
        [(tensor.dtype.name, tensor.shape.rank) for tensor in inputs],
        [(dtype, len(shape)) for dtype, shape in results],
    )
    # XLA refines a module by the shapes of its arguments, not by their values. So each result has an empty one.
    patterns = [tf.zeros([*shape, 0]) for _, shape in results]
    found = xla_call_module(
        [*inputs, *patterns],
        version=_MODULE_VERSION,
        module=_stablehlo.module(description, *ranked, changed, is_stateful),
        Sout=[[dim if isinstance(dim, int) else None for dim in shape] for _, shape in results],
        Tout=[dtype for dtype, _ in results],
        platforms=["CPU"],
    )
    return list(found) if results else []


def _result_shapes(signature: Signature, inputs: Sequence[Any]) -> Sequence[Sequence[Any]]:
    """Each dim is a number, or a tensor if it is not known yet."""
    specs = _nodes.specs(inputs)
    if all(spec.shape is not None for spec in specs):
        if _sizes.are_known(shapes := _nodes.result_shapes(signature, specs)):
            return shapes
        # TensorFlow does not say which unknown sizes are equal. If the op needs some to be, it is those of one axis.
        for shares_axes in (False, True):
            if (fitted := _fit(signature, inputs, shares_axes)) is not None:
                return fitted
    raise UnimplementedError(
        f"op {signature.op.name} cannot run under jit_compile: XLA has to know the shapes of its outputs, and they do"
        " not follow from what TensorFlow knows of its inputs"
    )


def _fit(signature: Signature, inputs: Sequence[Any], shares_axes: bool) -> Sequence[Sequence[Any]] | None:
    specs = _nodes.specs(inputs)
    symbols: dict[tuple[int, int], Any] = {}

    def name(index: int, axis: int) -> tuple[int, int]:
        return 0 if shares_axes else index, axis

    for index, tensor in enumerate(inputs):
        symbols |= {name(index, axis): tf.shape(tensor)[axis] for axis, dim in enumerate(tensor.shape) if dim is None}

    def infer(sizes: Sequence[int]) -> list[Any]:
        known = dict(zip(symbols, sizes, strict=True))

        def sample(index: int, spec: Spec) -> Spec:
            dims = enumerate(spec.shape or ())
            return spec._replace(shape=tuple(known[name(index, axis)] if dim is None else dim for axis, dim in dims))

        return _nodes.result_shapes(signature, [sample(*own) for own in enumerate(specs)])

    return _sizes.fit(infer, list(symbols.values()))
