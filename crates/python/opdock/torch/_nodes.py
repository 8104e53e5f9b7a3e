"""What a fake kernel writes into the node that is being traced.

A fake kernel is the one part of an operator that every way of tracing runs, and PyTorch does not hand it the node.
"""

import sys
from typing import Any

import torch
import torch.fx.traceback
from torch._subclasses.fake_tensor import FakeTensor


def assume(overload: Any, sizes: str) -> None:
    """Passes the real kernel the sizes that the graph relies on, for it to check."""
    for node in (_in_dynamo(), _in_make_fx()):
        if node is not None and node.target in (overload, overload.overloadpacket):
            node.update_kwarg(overload._schema.arguments[-1].name, sizes)


def forbid_recomputing() -> None:
    """Has a compiled checkpoint save the results of a stateful op. Older versions of PyTorch fail if left to choose."""
    meta = torch.fx.traceback.get_current_meta()
    if "recompute" in meta:
        meta["recompute"] = sys.modules["torch.utils.checkpoint"].CheckpointPolicy.MUST_SAVE


def _in_dynamo() -> Any:
    """Unless its tensors are wrapped, as by `vmap`: the kernel then sees other sizes, and `make_fx` will see those."""
    node = sys.modules["torch._dynamo.utils"].get_current_node() if "torch._dynamo.utils" in sys.modules else None
    values = [own.meta.get("example_value") for own in node.all_input_nodes] if node else []
    is_wrapped = any(isinstance(value, torch.Tensor) and not isinstance(value, FakeTensor) for value in values)
    return None if is_wrapped else node


def _in_make_fx() -> Any:
    """It adds the node, runs the operator, and then notes the value."""
    tracing = getattr(sys.modules.get("torch.fx.experimental.proxy_tensor"), "_CURRENT_MAKE_FX_TRACER", None)
    graph = getattr(getattr(tracing, "fx_tracer", None), "graph", None)
    node = None if graph is None else next(iter(reversed(graph.nodes)), None)
    return None if node is None or "val" in node.meta else node
