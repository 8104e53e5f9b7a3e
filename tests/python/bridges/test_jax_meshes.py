"""Plugins' ops on several of JAX's devices."""

import re

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from reference import WEIGHT, rms_norm, shard_map

import opdock.jax

needs_typed_meshes = pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="this JAX has no mesh axes in its types")

ROWS = np.random.default_rng(2).normal(size=(8, 6, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def examples(example_kernels):
    return opdock.jax.load(example_kernels)


@pytest.fixture(scope="module")
def portable(built_plugin):
    return opdock.jax.load(built_plugin("portable"))


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((2, 2), ("a", "b"), axis_types=(kind, kind))


def plain_norm(x, weight):
    return rms_norm(x, weight, numpy=jnp)


def slopes(norm):
    return jax.value_and_grad(lambda x, weight: (norm(x, weight) ** 3).sum(), (0, 1))


def collectives(function, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    return set(re.findall(r"(all-gather|all-reduce|all-to-all|collective-permute)(?:-start)?\(", text))


def assert_close(ours, theirs):
    jax.tree.map(lambda own, other: np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-4), ours, theirs)


@pytest.mark.parametrize("specs", [(P("a"), P()), (P(("a", "b")), P()), (P("a"), P("b")), (P(), P("b"))])
def test_gradients_inside_shard_map_are_summed_along_the_axes_that_an_input_does_not_vary_on(examples, specs):
    weight = np.concatenate([WEIGHT, -2 * WEIGHT]) if specs[1] else WEIGHT
    axes = tuple(jax.tree.leaves([tuple(spec) for spec in specs]))

    def gradients(norm):
        def part(x, weight):
            return jax.lax.psum((norm(x, weight) * weight).sum(), axes)

        loss = shard_map(part, mesh=mesh(), in_specs=specs, out_specs=P())
        return jax.jit(jax.value_and_grad(loss, (0, 1)))(ROWS, weight)

    assert_close(gradients(examples.rms_norm), gradients(plain_norm))


def test_a_result_varies_in_loops_and_under_vmap_and_jvp_inside_shard_map(examples, portable):
    def part(x):
        x = jax.lax.scan(lambda carry, _: (examples.affine(carry, scale=2.0), None), x, length=2)[0]
        x = jax.vmap(jax.vmap(lambda row: portable.echoes(row, times=1)))(x)
        return jax.jvp(lambda x: examples.affine(x, scale=3.0), [x], [x])[1]

    assert_close(jax.jit(shard_map(part, mesh=mesh(), in_specs=P("a"), out_specs=P("a")))(ROWS), 12 * ROWS)


@needs_typed_meshes
def test_a_stateful_op_differs_between_devices(portable):
    with pytest.raises(ValueError, match="out_specs"):
        shard_map(portable.notes, mesh=mesh(), in_specs=(), out_specs=P())()
    each = shard_map(lambda: portable.notes()[None], mesh=mesh(), in_specs=(), out_specs=P(("a", "b")))
    assert jax.jit(each)().shape == (4,)


KINDS = [AxisType.Auto, pytest.param(AxisType.Explicit, marks=needs_typed_meshes)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spec", [P("a"), P("b"), P(None, "a"), P("b", "a"), P(("a", "b"))])
def test_batch_axes_stay_split_and_only_the_gradient_of_the_weight_is_summed(examples, kind, spec):
    x = jax.device_put(ROWS, NamedSharding(mesh(kind), spec))
    y = jax.jit(examples.rms_norm)(x, WEIGHT)
    assert y.sharding.is_equivalent_to(x.sharding, 3)
    assert collectives(examples.rms_norm, x, WEIGHT) == set()
    weight = jax.device_put(WEIGHT, NamedSharding(mesh(kind), P()))
    assert collectives(slopes(examples.rms_norm), x, weight) == {"all-reduce"}
    assert_close(
        [y, jax.jit(slopes(examples.rms_norm))(x, weight)], [plain_norm(ROWS, WEIGHT), slopes(plain_norm)(ROWS, WEIGHT)]
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bias", [None, WEIGHT[:1]])
def test_the_gradients_of_a_scalar_and_of_an_optional_input_are_summed(built_plugin, kind, bias):
    def gradients(gained):
        return jax.grad(lambda *arguments: jnp.sin(gained(*arguments)).sum(), (0, 1, 2))

    x = jax.device_put(ROWS, NamedSharding(mesh(kind), P("a", "b")))
    ours = gradients(opdock.jax.load(built_plugin("kinds")).gained)
    theirs = gradients(lambda x, gain, bias: gain * x + (0 if bias is None else bias[0]))
    assert_close(jax.jit(ours)(x, 0.5, bias), theirs(ROWS, 0.5, bias))
    assert collectives(ours, x, 0.5, bias) == {"all-reduce"}


@needs_typed_meshes
@pytest.mark.parametrize("kind", KINDS)
def test_a_shard_map_over_a_part_of_the_mesh_has_right_gradients(examples, kind):
    with jax.set_mesh(mesh(kind)):
        x, weight = jax.device_put(ROWS, P("a", "b")), jax.device_put(WEIGHT, P())
        norm = shard_map(examples.rms_norm, in_specs=(P("a"), P()), out_specs=P("a"), axis_names={"a"})
        ours = jax.jit(slopes(norm))(x, weight)
    assert_close(ours, slopes(plain_norm)(ROWS, WEIGHT))


def test_pmap_and_a_shard_map_that_does_not_track_axes_have_right_gradients(examples):
    theirs = jax.vmap(slopes(plain_norm), (0, None))(ROWS[:4], WEIGHT)
    assert_close(jax.pmap(slopes(examples.rms_norm), in_axes=(0, None))(ROWS[:4], WEIGHT), theirs)
    unchecked = {"check_vma" if hasattr(jax, "shard_map") else "check_rep": False}
    norm = shard_map(examples.rms_norm, mesh=mesh(), in_specs=(P("a"), P()), out_specs=P("a"), **unchecked)
    assert_close(jax.jit(slopes(norm))(ROWS, WEIGHT), slopes(plain_norm)(ROWS, WEIGHT))


@pytest.mark.parametrize("kind", KINDS)
def test_the_axes_of_an_item_and_of_a_weight_are_gathered(examples, kind):
    x = jax.device_put(ROWS, NamedSharding(mesh(kind), P("a", None, "b")))
    weight = jax.device_put(WEIGHT, NamedSharding(mesh(kind), P("a")))
    assert_close(examples.rms_norm(x, weight), plain_norm(ROWS, WEIGHT))
    assert_close(jax.jit(slopes(examples.rms_norm))(x, weight), slopes(plain_norm)(ROWS, WEIGHT))


@pytest.mark.parametrize("kind", KINDS)
def test_an_op_without_a_batch_rule_gets_whole_arrays_also_under_vmap(examples, portable, kind):
    rows = jax.device_put(ROWS[:, 0], NamedSharding(mesh(kind), P("a", "b")))
    assert_close(jax.jit(jax.vmap(portable.echoes))(rows), np.tile(ROWS[:, 0], 2))
    each = jax.vmap(slopes(examples.rms_norm), (0, None))
    assert_close(jax.jit(each)(rows, WEIGHT), jax.vmap(slopes(plain_norm), (0, None))(ROWS[:, 0], WEIGHT))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stateful_op_in_a_sharded_program_is_refused_by_name(portable, kind):
    with pytest.raises(NotImplementedError, match="op Note is stateful, so on several devices"):
        portable.note(jax.device_put(ROWS, NamedSharding(mesh(kind), P("a"))))


def test_a_sharded_program_is_exported_without_callbacks(examples):
    x = jax.device_put(ROWS, NamedSharding(mesh(), P("a")))
    allowed = [jax.export.DisabledSafetyCheck.custom_call("opdock")]
    program = jax.export.export(jax.jit(examples.rms_norm), disabled_checks=allowed)(x, WEIGHT)
    assert_close(jax.export.deserialize(program.serialize()).call(x, WEIGHT), plain_norm(ROWS, WEIGHT))
