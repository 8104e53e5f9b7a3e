"""The calls that do not reach an operator's kernel as they are: those on DTensors, and those in an export to ONNX."""

import sys

from opdock._schema import Attrs, Values, flatten
from opdock.torch._operator import Operator


def take(operator: Operator, inputs: Values, attrs: Attrs) -> Values | None:
    """The results of such a call, or None for any other. It imports no part of PyTorch that the program has not."""
    if (onnx := sys.modules.get("torch.onnx")) and onnx.is_in_onnx_export():
        from opdock.torch import _onnx

        return _onnx.call(operator, inputs, attrs)
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    if dtensor and any(isinstance(value, dtensor) for value in flatten(operator.op.inputs, inputs)):
        from opdock.torch import _dtensor

        return _dtensor.call(operator, inputs, attrs)
    return None
