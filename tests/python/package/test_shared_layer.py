"""What the frameworks' submodules are built from, tried on a framework that is NumPy under another name."""

import functools
import inspect
import pickle

import numpy as np
import pytest

import opdock
from opdock import _namespace, _native, _numpy, _plugins, _rules
from opdock._schema import Spec, find


def call(op, inputs, attrs):
    result = _numpy._function(opdock.standard_ops(), op, op.name)(*inputs, **attrs)
    return [result] if len(op.outputs) == 1 else result


@functools.cache
def namespace(plugin):
    return _namespace.build(plugin, namespace, call, lambda op: _native.refusal("PyTorch", op.native))


def test_a_framework_gets_functions_with_signatures_that_pickle(example_kernels):
    ops = namespace(_plugins.load(example_kernels))
    assert str(inspect.signature(ops.rms_norm)) == "(x, weight, *, epsilon=1e-06)"
    assert ops.rms_norm.__doc__ == opdock.load(example_kernels).rms_norm.__doc__
    assert pickle.loads(pickle.dumps(ops.affine))(np.ones(1), shift=2) == [3]


def test_what_a_framework_lacks_is_refused_by_name_when_used(example_kernels, built_plugin):
    with pytest.raises(NotImplementedError, match=r"SplitWords.*is a string tensor, which PyTorch cannot pass"):
        namespace(_plugins.load(example_kernels)).split_words("a b")
    with pytest.raises(NotImplementedError, match=r"Constant.*an operator can have no attr like"):
        namespace(_plugins.load(built_plugin("sampler"))).constant(dtype="float32", value=1)


@pytest.mark.usefixtures("examples", "portable")
def test_shapes_and_types_are_inferred_from_specs_attrs_and_constants():
    rms_norm = find("RmsNorm")
    assert rms_norm.infer([Spec("float16", (None, None)), Spec("float16", (3,))], {}) == [Spec("float16", (None, 3))]
    with pytest.raises(ValueError, match="RmsNorm"):
        rms_norm.infer([Spec("float32", (2,)), Spec("float32", (3,))], {})
    items = [Spec("float64", None), Spec("float64", ())]
    assert find("Weigh").infer([items], {"weights": [1, 2]}) == [items]
    assert find("Plain").infer([], {"shape": [2, -1], "dtype": np.int32}) == [Spec("int32", (2, None))]
    dims = Spec("int32", (2,), np.array([3, 2], np.int32))
    assert find("Reshape").infer([Spec("bool", (6,)), dims], {}) == [Spec("bool", (3, 2))]


def test_a_gradient_gets_what_it_declares_and_zeros_for_what_is_absent(portable):
    wiring, x = _rules.wire(find("ExpAndSquare").resolve(["float64"], {}), "gradient"), np.array([0.0, 1.0])
    assert (wiring.needed_inputs, wiring.needed_results) == ({0}, {0})
    (dx,) = wiring.apply(call, [x], portable.exp_and_square(x), [np.ones(2), None], lambda _: np.zeros(2))
    np.testing.assert_allclose(dx, np.exp(x))

    signature = find("Weigh").resolve([["float64"] * 2], {"weights": [2, 3]})
    assert signature.attrs == {"N": 2, "weights": (2.0, 3.0)}
    items = _rules.wire(signature, "gradient").apply(call, [], [], [None, x], lambda _: np.zeros(1))
    assert [item.tolist() for item in items] == [[0], [0, 3]]


@pytest.mark.usefixtures("portable")
def test_an_op_without_a_gradient_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="op Echoes declares no gradient"):
        _rules.wire(find("Echoes").resolve(["float32"], {}), "gradient")
