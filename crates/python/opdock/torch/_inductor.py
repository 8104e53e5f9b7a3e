"""Lets the code that Inductor generates call an operator's native kernel at once.

The kernels for autograd are in Python, and cost several times as much as a small call. They have nothing to do there:
the graph has its derivatives already, and what runs it counts the changes to its inputs.
"""

import contextlib
import sys
from typing import Any

import torch
from torch.autograd import forward_ad

from opdock.torch._operator import Operator, own_error


def add_direct_call(operator: Operator) -> None:
    """Every operator has one from the start, because generated code may come from a cache."""
    overload, native = operator.overload, operator.overload._op
    # Making a guard costs more than entering it, so those that are not in use wait here.
    guards: list[Any] = []

    def direct_call(*arguments: Any, assumed_sizes: str | None = None, **keywords: Any) -> Any:
        # Inductor spells out the defaults, and the dispatcher is slow to match a keyword.
        if assumed_sizes is not None:
            keywords["assumed_sizes"] = assumed_sizes
        # The inputs may have tangents that the graph knows nothing of.
        if forward_ad._current_level >= 0:
            return overload(*arguments, **keywords)
        try:
            guard = guards.pop()
        except IndexError:
            guard = torch._C._AutoDispatchBelowADInplaceOrView()
        try:
            with guard:
                return native(*arguments, **keywords)
        except RuntimeError as error:
            raise own_error(error) from error.__cause__
        finally:
            guards.append(guard)

    overload.opdock_direct_call = direct_call


def use_direct_call(operator: Operator) -> None:
    """For an operator that is being traced. A program that compiles nothing does not import Inductor."""
    if "torch._inductor.config" not in sys.modules:
        return
    # PyTorch 2.10 has no such table, and calls the operator itself.
    with contextlib.suppress(ModuleNotFoundError):
        from torch._inductor.codegen.custom_extern_kernel_codegen import CUSTOM_EXTERN_KERNEL_CODEGEN, CustomCodegen

        CUSTOM_EXTERN_KERNEL_CODEGEN[f"torch.ops.{operator.overload}"] = CustomCodegen(python=_write_call)


def _write_call(node: Any, _: Any) -> None:
    from torch._inductor.virtualized import V

    # The new name has no entry, so Inductor writes the call in its usual way.
    node.python_kernel_name += ".opdock_direct_call"
    V.graph.wrapper_code.generate_fallback_kernel(node)
