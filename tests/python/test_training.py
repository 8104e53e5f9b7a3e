"""The example `train` against TensorFlow, with its checkpoint in a plugin's filesystem."""

import subprocess

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file

PARAMETERS = ["hidden.weight", "hidden.bias", "norm.weight", "output.weight", "output.bias"]


@pytest.fixture
def train(dist, example_kernels, example_sqlar):
    def run(checkpoint, steps):
        command = [dist.parent / "release/train", checkpoint, str(steps)]
        env = {"OPDOCK_PLUGIN_PATH": f"{example_kernels}:{example_sqlar}"}
        return subprocess.run(command, env=env, text=True, capture_output=True, timeout=120, check=False)

    return run


def losses(result):
    assert result.returncode == 0, result.stderr
    return [float(line.split()[-1]) for line in result.stdout.splitlines()]


def tensorflow_losses(start, steps):
    classes, radius = np.arange(96) % 3, np.arange(1, 97) / 96
    angle = 2 * np.pi * classes / 3 + 4 * radius
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).astype(np.float32)
    w1, b1, gain, w2, b2 = parameters = [tf.Variable(start[name]) for name in PARAMETERS]
    velocities = [tf.Variable(tf.zeros_like(parameter)) for parameter in parameters]

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            hidden = points @ w1 + b1
            normal = hidden * tf.math.rsqrt(tf.reduce_mean(hidden**2, axis=-1, keepdims=True) + 1e-6) * gain
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(classes, tf.nn.gelu(normal) @ w2 + b2))
        for parameter, velocity, gradient in zip(parameters, velocities, tape.gradient(loss, parameters), strict=True):
            parameter.assign_sub(0.05 * velocity.assign(0.9 * velocity + gradient))
        return loss

    return [float(step()) for _ in range(steps)]


def test_the_loss_follows_tensorflows_across_a_checkpoint(train, opdock, example_sqlar, tmp_path):
    start, archived = tmp_path / "start.safetensors", f"sqlar://{tmp_path}/runs.db!/spirals.safetensors"
    assert losses(train(start, 0)) == []
    expected = tensorflow_losses(load_file(start), 100)
    opdock("--plugin", example_sqlar, "fs", "cp", start, archived)

    resumed = losses(train(archived, 37)) + losses(train(archived, 100))
    np.testing.assert_allclose(resumed, expected, rtol=0, atol=1e-4, strict=True)
    assert resumed[-1] < resumed[0] / 4
    assert resumed == losses(train(start, 100))


def test_a_checkpoint_of_another_network_is_refused_and_kept(train, tmp_path):
    checkpoint = tmp_path / "other.safetensors"
    save_file({"hidden.bias": np.zeros(7, np.float32)}, checkpoint)
    before = checkpoint.read_bytes()
    result = train(checkpoint, 1)
    assert result.returncode == 1
    assert "other.safetensors#hidden.bias" in result.stderr
    assert "[7]" in result.stderr
    assert checkpoint.read_bytes() == before
