"""DTensors on two ranks, which talk over loopback. Each runs this file."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import opdock


def test_ops_stay_sharded_along_batch_axes_and_are_otherwise_replicated(example_kernels, built_plugin, tmp_path):
    arguments = [tmp_path / "store", example_kernels, built_plugin("inputs")]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, __file__, rank, *arguments], env=env) for rank in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def check(examples, inputs):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
    from torch.distributed.tensor.debug import CommDebugMode

    def spread(tensor, placement):
        return distribute_tensor(tensor.detach().clone(), mesh, [placement]).requires_grad_(tensor.requires_grad)

    torch.manual_seed(0)
    mesh, x, weight = (
        init_device_mesh("cpu", (2,)),
        torch.randn(5, 4, requires_grad=True),
        torch.randn(4, requires_grad=True),
    )
    expected = examples.rms_norm(x, weight)
    gradients = torch.autograd.grad(expected, (x, weight), x)

    compiled = torch.compile(lambda x, weight: examples.rms_norm(x, weight), backend="aot_eager", fullgraph=True)
    for rms_norm in (examples.rms_norm, torch.ops.opdock.RmsNorm, compiled):
        for given, placement in [(Shard(0), Shard(0)), (Shard(1), Replicate())]:
            values, dy = (spread(x, given), spread(weight, Replicate())), spread(x, placement)
            y = rms_norm(*values)
            assert y.placements == (placement,)
            found = [y, *torch.autograd.grad(y, values, dy)]
            assert_close([own.full_tensor() for own in found], [expected, *gradients])

    values, total = (spread(x, Shard(0)), spread(weight, Replicate())), spread(x.detach(), Shard(0))
    with CommDebugMode() as traffic:
        examples.rms_norm(*values).backward(total)
        with torch.no_grad():
            inputs.accumulate(total, values[0])
    assert traffic.get_total_counts() == 0
    inputs.negate(total)
    assert total.placements == (Shard(0),)
    assert_close(total.full_tensor(), -2 * x)
    with pytest.raises(ValueError, match="input 'weight' of op RmsNorm has to be a DTensor"):
        examples.rms_norm(total, weight)


if __name__ == "__main__":
    rank, store, *plugins = sys.argv[1:]
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    check(*map(opdock.torch.load, plugins))
    torch.distributed.destroy_process_group()
