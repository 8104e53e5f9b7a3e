"""Runs an op under `jit_compile`, as a module of StableHLO with one custom call of the handler that JAX uses too."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

# `tf.raw_ops` lacks the ops of the compiler.
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_call_module

from opdock import _native, _sizes
from opdock._schema import Signature
from opdock.errors import UnimplementedError
from opdock.tensorflow import _derivatives, _nodes

_MODULE_VERSION = 9
_TYPES = {
    "bool": "i1",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e5m2": "f8E5M2",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}


@functools.cache
def register_handler() -> None:
    _native.tensorflow_xla_handler()


def run(signature: Signature, inputs: Sequence[Any]) -> list[Any]:
    """Takes and gives the tensors in a row."""
    op = signature.op
    description = _native.xla_description("TensorFlow", signature.native)
    _native.xla_prepare(description, "cpu", [])

    def call(*tensors: Any) -> list[Any]:
        shapes = _result_shapes(signature, tensors)
        # XLA refines a module by the shapes of its arguments, not by their values. So each result has an empty one.
        patterns = [tf.zeros([*shape, 0]) for shape in shapes]
        results = xla_call_module(
            [*tensors, *patterns],
            version=_MODULE_VERSION,
            module=_module(signature, description, [tensor.shape.rank for tensor in tensors], list(map(len, shapes))),
            Sout=[[dim if isinstance(dim, int) else None for dim in shape] for shape in shapes],
            Tout=list(signature.result_types),
            platforms=["CPU"],
            name=op.bare_name,
        )
        return list(results) if shapes else []

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def differentiable(*tensors: Any) -> tuple[list[Any], Any]:
        results = call(*tensors)
        return results, lambda *seeds: _derivatives.gradient(run, signature, tensors, results, seeds)

    if op.is_differentiable and inputs and signature.result_types:
        return list(differentiable(*inputs))
    return call(*map(tf.stop_gradient, inputs))


def _result_shapes(signature: Signature, inputs: Sequence[Any]) -> Sequence[Sequence[Any]]:
    """Each dim is a number, or a tensor if it is not known yet."""
    specs = _nodes.specs(inputs)
    has_ranks = all(spec.shape is not None for spec in specs)
    if has_ranks and _sizes.are_known(shapes := _nodes.result_shapes(signature, specs)):
        return shapes
    unknown = [
        (index, axis) for index, spec in enumerate(specs) for axis, dim in enumerate(spec.shape or ()) if dim is None
    ]
    # TensorFlow does not say which unknown sizes are equal. If the op needs some to be, it is those of one axis.
    firsts = {axis: (index, axis) for index, axis in reversed(unknown)}
    for standing_for in [{own: own for own in unknown}, {own: firsts[own[1]] for own in unknown}] if has_ranks else []:
        symbols = sorted(set(standing_for.values()))

        def infer(sizes: Sequence[int], symbols: Any = symbols, standing_for: Any = standing_for) -> list[Any]:
            known = {own: sizes[symbols.index(symbol)] for own, symbol in standing_for.items()}
            dims = [
                [known.get((index, axis), dim) for axis, dim in enumerate(spec.shape or ())]
                for index, spec in enumerate(specs)
            ]
            return _nodes.result_shapes(
                signature, [spec._replace(shape=tuple(own)) for spec, own in zip(specs, dims, strict=True)]
            )

        if (fitted := _sizes.fit(infer, [tf.shape(inputs[index])[axis] for index, axis in symbols])) is not None:
            return fitted
    raise UnimplementedError(
        f"op {signature.op.name} cannot run under jit_compile: XLA has to know the shapes of its outputs, and they do"
        " not follow from what TensorFlow knows of its inputs"
    )


def _tensor(dtype: str, rank: int) -> str:
    return f"tensor<{'?x' * rank}{_TYPES[dtype]}>"


def _layouts(ranks: Sequence[int]) -> str:
    return ", ".join(f"dense<{list(reversed(range(rank))) or ''}> : tensor<{rank}xindex>" for rank in ranks)


def _module(signature: Signature, description: str, input_ranks: Sequence[int], ranks: Sequence[int]) -> str:
    """Its arguments are the inputs, and then for each result an empty tensor whose first dims are the result's."""
    inputs = {
        f"%x{index}": _tensor(*own) for index, own in enumerate(zip(signature.input_types, input_ranks, strict=True))
    }
    patterns = {f"%p{index}": _tensor("float32", rank + 1) for index, rank in enumerate(ranks)}
    shapes = {f"%s{index}": f"tensor<{rank}xi32>" for index, rank in enumerate(ranks)}
    results = ", ".join(map(_tensor, signature.result_types, ranks))
    lines = ["%none = stablehlo.constant dense<> : tensor<0xi32>"]
    for (pattern, own), (shape, vector), rank in zip(patterns.items(), shapes.items(), ranks, strict=True):
        for axis in range(rank):
            lines.append(
                f"{shape}_d{axis} = stablehlo.get_dimension_size {pattern}, dim = {axis} : ({own}) -> tensor<i32>"
            )
            lines.append(f"{shape}_{axis} = stablehlo.reshape {shape}_d{axis} : (tensor<i32>) -> tensor<1xi32>")
        parts, types = "".join(f", {shape}_{axis}" for axis in range(rank)), ", tensor<1xi32>" * rank
        lines.append(f"{shape} = stablehlo.concatenate %none{parts}, dim = 0 : (tensor<0xi32>{types}) -> {vector}")

    changed = [index for index in range(len(inputs)) if signature.op.inputs[signature.input_arg(index)].is_mut]
    aliases = ", ".join(
        f"#stablehlo.output_operand_alias<output_tuple_indices = {[result] if len(ranks) > 1 else []},"
        f" operand_index = {index}, operand_tuple_indices = []>"
        for result, index in enumerate(changed)
    )
    positions = list(range(len(inputs), len(inputs) + len(ranks)))
    text = "".join(f"\\{byte:02X}" for byte in description.encode())
    attributes = [
        f'mhlo.backend_config = {{call = "{text}"}}',
        f"has_side_effect = {str(signature.op.is_stateful).lower()}",
        f"operand_layouts = [{_layouts([*input_ranks, *[1] * len(ranks)])}]",
        f"result_layouts = [{_layouts(ranks)}]",
        f"output_operand_aliases = [{aliases}]",
        *[f"indices_of_shape_operands = dense<{positions}> : tensor<{len(ranks)}xi64>"] * bool(ranks),
    ]
    names, operands = ", ".join(f"%y{index}" for index in range(len(ranks))), inputs | shapes
    lines.append(
        f"{names}{' = ' * bool(ranks)}stablehlo.custom_call @opdock({', '.join(operands)})"
        f" {{{', '.join(attributes)}}} : ({', '.join(operands.values())}) -> ({results})"
    )
    lines.append(f"return {names} : {results}" if ranks else "return")
    arguments = ", ".join(f"{name}: {own}" for name, own in (inputs | patterns).items())
    header = (
        f"module attributes {{jax.uses_shape_polymorphism = true}} {{ func.func @main({arguments}) -> ({results}) {{"
    )
    return "\n".join([header, *lines, "} }"])
