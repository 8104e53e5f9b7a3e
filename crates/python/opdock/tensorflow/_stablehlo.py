"""Writes a module of StableHLO with one custom call, for inputs of any sizes."""

from collections.abc import Sequence

Type = tuple[str, int]
"""An element type and a rank."""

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


def _tensor(dtype: str, rank: int) -> str:
    return f"tensor<{'?x' * rank}{_TYPES[dtype]}>"


def _layouts(ranks: Sequence[int]) -> str:
    return ", ".join(f"dense<{list(reversed(range(rank))) or ''}> : tensor<{rank}xindex>" for rank in ranks)


def _shape(name: str, pattern: str, rank: int) -> list[str]:
    """The lines that make a vector of the first dims of an argument."""
    own, lines = _tensor("float32", rank + 1), []
    for axis in range(rank):
        lines.append(f"{name}_d{axis} = stablehlo.get_dimension_size {pattern}, dim = {axis} : ({own}) -> tensor<i32>")
        lines.append(f"{name}_{axis} = stablehlo.reshape {name}_d{axis} : (tensor<i32>) -> tensor<1xi32>")
    parts, types = "".join(f", {name}_{axis}" for axis in range(rank)), ", tensor<1xi32>" * rank
    return [
        *lines,
        f"{name} = stablehlo.concatenate %none{parts}, dim = 0 : (tensor<0xi32>{types}) -> tensor<{rank}xi32>",
    ]


def _attributes(
    description: str, inputs: Sequence[Type], results: Sequence[Type], changed: Sequence[int], is_stateful: bool
) -> str:
    text = "".join(f"\\{byte:02X}" for byte in description.encode())
    aliases = ", ".join(
        f"#stablehlo.output_operand_alias<output_tuple_indices = {[result] if len(results) > 1 else []},"
        f" operand_index = {index}, operand_tuple_indices = []>"
        for result, index in enumerate(changed)
    )
    attributes = [
        f'mhlo.backend_config = {{call = "{text}"}}',
        f"has_side_effect = {str(is_stateful).lower()}",
        f"operand_layouts = [{_layouts([rank for _, rank in inputs] + [1] * len(results))}]",
        f"result_layouts = [{_layouts([rank for _, rank in results])}]",
        f"output_operand_aliases = [{aliases}]",
    ]
    if shapes := list(range(len(inputs), len(inputs) + len(results))):
        attributes.append(f"indices_of_shape_operands = dense<{shapes}> : tensor<{len(shapes)}xi64>")
    return ", ".join(attributes)


def module(
    description: str, inputs: Sequence[Type], results: Sequence[Type], changed: Sequence[int], is_stateful: bool
) -> str:
    """Its arguments are the inputs, and then for each result an empty tensor whose first dims are the result's.

    The first results share the memory of the `changed` inputs.
    """
    arguments = {f"%x{index}": _tensor(*own) for index, own in enumerate(inputs)}
    operands, body = dict(arguments), ["%none = stablehlo.constant dense<> : tensor<0xi32>"]
    for index, (_, rank) in enumerate(results):
        arguments[f"%p{index}"], operands[f"%s{index}"] = _tensor("float32", rank + 1), f"tensor<{rank}xi32>"
        body += _shape(f"%s{index}", f"%p{index}", rank)
    names = ", ".join(f"%y{index}" for index in range(len(results)))
    types = ", ".join(_tensor(*own) for own in results)
    attributes = _attributes(description, inputs, results, changed, is_stateful)
    signature = f"({', '.join(operands.values())}) -> ({types})"
    call = f"stablehlo.custom_call @opdock({', '.join(operands)}) {{{attributes}}} : {signature}"
    body += [f"{names} = {call}", f"return {names} : {types}"] if results else [call, "return"]
    parameters = ", ".join(f"{name}: {own}" for name, own in arguments.items())
    header = [
        "module attributes {jax.uses_shape_polymorphism = true} {",
        f"func.func @main({parameters}) -> ({types}) {{",
    ]
    return "\n".join([*header, *body, "}", "}"])
