"""Each kind of op under JAX's transforms, against the same function in JAX.

docs/frameworks.md says which cells work.
"""

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from reference import shard_map
from table import KINDS, X, cells

import opdock.jax


def total(f):
    return lambda x: jnp.sin(f(x)).sum()


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((2,), ("a",), axis_types=(kind,), devices=jax.devices()[:2])


def sharded(kind):
    return lambda f: lambda x: jax.jit(jax.grad(total(f)))(jax.device_put(x, NamedSharding(mesh(kind), P("a"))))


def exported(f):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), np.float32)
    allowed = [jax.export.DisabledSafetyCheck.custom_call("opdock")]
    program = jax.export.export(jax.jit(jax.grad(total(f))), disabled_checks=allowed)(shape)
    return jax.export.deserialize(program.serialize()).call


def scanned(f):
    return lambda x: jax.lax.scan(lambda carry, _: (jnp.tanh(f(carry)), None), x, length=2)[0]


TRANSFORMS = {
    "jit": jax.jit,
    "grad": lambda f: jax.grad(total(f)),
    "jvp": lambda f: lambda x: jax.jvp(f, [x], [x * x]),
    "vmap": lambda f: jax.jit(lambda x: jax.vmap(f, 1)(jnp.stack([x, 2 * x], 1))),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(total(f)))),
    "grad of vmap": lambda f: jax.jit(jax.grad(total(jax.vmap(f)))),
    "jacfwd": lambda f: jax.jit(jax.jacfwd(f)),
    "grad of grad": lambda f: jax.jit(jax.grad(total(jax.grad(total(f))))),
    "grad of jvp": lambda f: jax.jit(jax.grad(total(lambda x: jax.jvp(f, [x], [x * x])[1]))),
    "hessian": lambda f: jax.jit(jax.hessian(total(f))),
    "grad of scan": lambda f: jax.jit(jax.grad(total(scanned(f)))),
    "grad of checkpoint": lambda f: jax.jit(jax.grad(total(jax.checkpoint(f)))),
    "grad of shard_map": lambda f: jax.jit(
        jax.grad(total(shard_map(f, mesh=mesh(), in_specs=P("a"), out_specs=P("a"))))
    ),
    "grad in a sharded jit": sharded(AxisType.Auto),
    "grad on an explicit mesh": sharded(AxisType.Explicit),
    "export of grad, variable batch": exported,
}


@pytest.mark.parametrize(("transform", "kind", "works"), cells("JAX"))
def test_a_cell_is_right_or_is_refused_by_name(example_kernels, built_plugin, transform, kind, works):
    if "explicit" in transform and not hasattr(jax, "set_mesh"):
        pytest.skip("this JAX has no explicit meshes")
    plugin, op, call, reference = KINDS[kind]
    ops = opdock.jax.load(example_kernels if plugin == "examples" else built_plugin(plugin))

    def ours():
        return TRANSFORMS[transform](lambda x: call(ops, jnp, x))(jnp.asarray(X))

    if not works:
        with pytest.raises(NotImplementedError, match=op):
            ours()
        return
    theirs = TRANSFORMS[transform](lambda x: reference(jnp, x))(jnp.asarray(X))
    np.testing.assert_allclose(ours(), theirs, rtol=2e-3, atol=2e-3)
