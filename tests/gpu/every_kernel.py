"""Runs each entry point of the example for compute-sanitizer, with no other kernel, and compares it with the CPU's."""

import torch
from layout import EXAMPLE, SHAPES

import opdock

ops = opdock.torch.load(EXAMPLE)
torch.manual_seed(0)
torch.set_num_threads(1)


def compare(op, *inputs):
    on_gpu = op(*(own.cuda() for own in inputs))
    precision = max(2 * torch.finfo(inputs[0].dtype).eps, 1e-4)
    torch.testing.assert_close(on_gpu, op(*inputs), check_device=False, rtol=precision, atol=precision)


for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
    for shape in SHAPES:
        x, weight, dy = (torch.randn(own).to(dtype) for own in (shape, shape[-1:], shape))
        compare(ops.rms_norm, x, weight)
        compare(ops.rms_norm_grad, x, weight, dy)
        if dtype.itemsize > 2:
            compare(ops.affine, x)
