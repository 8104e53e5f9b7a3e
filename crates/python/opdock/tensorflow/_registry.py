"""Registers ops with TensorFlow, together with their derivatives and their vectorised forms."""

import contextlib
import functools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

# TensorFlow has no public way to give an op a tangent or a vectorised form.
from tensorflow.python.eager.forwardprop import _SPECIAL_CASES
from tensorflow.python.ops.parallel_for import pfor

from opdock import _native, _plugins
from opdock._schema import Op, Signature
from opdock.errors import FailedPreconditionError, UnimplementedError
from opdock.tensorflow import _attrs, _derivatives, _nodes, _xla

registered: set[Op] = set()
_registering = threading.Lock()


def refusal(op: Op) -> str | None:
    return _native.refusal("TensorFlow", op.native)


def register(ops: Iterable[Op]) -> None:
    """Registers those ops that TensorFlow can express."""
    with _registering:
        new = [op for op in ops if op not in registered and refusal(op) is None]
        _native.tensorflow_ops([op.native for op in new], tf.config.threading.get_intra_op_parallelism_threads())
        # A saved model may have compiled functions. A TensorFlow without XLA fails only when one is traced.
        with contextlib.suppress(FailedPreconditionError):
            _xla.register_handler()
        for op in new:
            registered.add(op)
            if op.gradient:
                tf.RegisterGradient(op.tensorflow_name)(functools.partial(_gradient, op))
            if op.is_differentiable:
                _SPECIAL_CASES[op.tensorflow_name] = functools.partial(_tangent, op)
            else:
                tf.no_gradient(op.tensorflow_name)
            if op.has_batch_rule:
                pfor.RegisterPFor(op.tensorflow_name)(functools.partial(_vectorize, op))


def run(signature: Signature, inputs: Sequence[Any]) -> list[Any]:
    """Runs any op on tensors in a row. A rule may name a standard op, or one of a plugin that TensorFlow lacks."""
    op = signature.op
    if not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None:
        return _xla.run(signature, inputs)
    if op not in registered:
        if op in _plugins.standard().ops and hasattr(tf.raw_ops, op.name):
            return _nodes.run(signature, inputs, {})
        register([op])
        if op not in registered:
            raise UnimplementedError(refusal(op))
    return _nodes.run(signature, inputs, _attrs.exact_texts(signature))


def _gradient(op: Op, node: Any, *seeds: Any) -> list[Any]:
    signature = _attrs.signature_of(op, node.get_attr, node.inputs)
    unwanted = getattr(node, "skip_input_indices", None) or ()
    # Unlike an assertion, parsing has no side effect that would keep it in a graph, and its error quotes the text.
    return _derivatives.gradient(run, signature, node.inputs, node.outputs, seeds, unwanted, tf.strings.to_number)


def _tangent(
    op: Op, attrs: Sequence[Any], inputs: Sequence[Any], results: Sequence[Any], seeds: Sequence[Any]
) -> list[Any]:
    signature = _attrs.signature_of(op, dict(zip(attrs[::2], attrs[1::2], strict=True)).__getitem__, inputs)
    return _derivatives.tangent(run, signature, inputs, results, seeds)


def _vectorize(op: Op, loop: Any) -> list[Any]:
    """One call for all the iterations of `vectorized_map`, which runs a loop if this declines."""
    signature = _attrs.signature_of(op, loop.get_attr, loop.op.inputs)
    item_ranks = [op.inputs[signature.input_arg(index)].item_rank for index in range(loop.num_inputs)]
    ruled = {index: rank for index, rank in enumerate(item_ranks) if rank is not None}
    ranks = [(loop.op.inputs[index].shape.rank, item) for index, item in ruled.items()]
    batch_ranks = {-1 if rank is None else rank - item for rank, item in ranks}
    is_covered = all(index in ruled for index, own in enumerate(loop.inputs) if own.is_stacked)
    if not is_covered or len(batch_ranks) != 1 or min(batch_ranks) < 0 or not loop.outputs:
        raise pfor.ConversionNotImplementedError(f"the batch rule of op {op.name} does not cover this call")
    loop.stack_inputs(ruled)
    return [pfor.wrap(result, True) for result in run(signature, [own.t for own in loop.inputs])]
