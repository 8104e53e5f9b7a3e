"""torch.onnx.export writes nodes that the bridge to ONNX Runtime runs."""

import onnxruntime
import pytest
import torch
from test_derivatives import Module
from torch.testing import assert_close

import opdock.onnxruntime

BATCH = ({0: torch.export.Dim("batch")},)


@pytest.fixture
def serve(example_kernels, built_plugin):
    options = onnxruntime.SessionOptions()
    for plugin in (example_kernels, built_plugin("inputs"), built_plugin("portable")):
        opdock.onnxruntime.register(options, plugin)

    def run(program, x):
        session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
        return tuple(map(torch.from_numpy, session.run(None, {"x": x.numpy()})))

    return run


def test_every_kind_of_argument_is_exported_with_a_dynamic_axis(examples, inputs, portable, serve):
    def f(x):
        y = inputs.mix(examples.rms_norm(x, x[0], epsilon=0.1), factor=x)
        inputs.negate(y[:, :2])
        inputs.accumulate(y, inputs.power(x, 2, 0.5, True))
        weighed = portable.weigh([x.double(), y.double()], weights=[1e-50, 1 / 3])
        return y, *weighed, portable.plain(shape=[2], of="ones")

    program = torch.onnx.export(Module(f).eval(), (torch.ones(2, 3),), dynamic_shapes=BATCH, verbose=False)
    nodes = {(node.domain, node.op_type) for node in program.model_proto.graph.node}
    assert nodes >= {("opdock", "RmsNorm"), ("inputs", "Mix"), ("inputs", "Accumulate")}
    assert_close(serve(program, x := torch.randn(5, 3)), f(x), atol=0, rtol=1e-12)


def test_an_exported_program_and_the_operator_itself_are_exported_too(examples, inputs, serve):
    module = Module(lambda x: inputs.accumulate(torch.ops.opdock.Affine(x, 2.0), x))
    program = torch.onnx.export(torch.export.export(module, (torch.ones(2),), dynamic_shapes=BATCH), verbose=False)
    assert serve(program, torch.ones(3))[0].tolist() == [3, 3, 3]
