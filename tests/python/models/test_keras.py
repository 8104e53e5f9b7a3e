"""Keras's layers and applications give TensorFlow's results, as SavedModels and as frozen graphs."""

import numpy as np
import pytest
import tensorflow as tf

from . import published, zoo

# The release check has the others.
APPLICATIONS = ["resnet50", "mobilenetv2", "efficientnetb0", "densenet121", "inceptionv3"]


def check_model(name, folder, predict):
    zoo.export(name, folder)
    x, expected = np.load(folder / "input.npy"), np.load(folder / "output.npy")
    assert len(x) == 1 or np.abs(expected[0] - expected[1]).max() > 1e-3, "the output hardly depends on the input"
    frozen = [(graph, "Identity") for graph in [folder / "frozen.pb", *folder.glob("functional.pb")]]
    for model, output in [(folder, "output_0"), *frozen]:
        (result,) = predict(model, {"x": x}, [output])
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=model.name)


@pytest.mark.parametrize("name", [*zoo.SMALL, *APPLICATIONS])
def test_a_keras_model_agrees(name, tmp_path, predict):
    check_model(name, tmp_path / name, predict)


def test_basic_pitch_hears_the_same_chord(dist, predict):
    model = published.unpacked("basic-pitch==0.4.0", dist) / "basic_pitch/saved_models/icassp_2022/nmp"
    seconds = np.arange(43844) / 22050
    chord = sum(np.sin(2 * np.pi * pitch * seconds) for pitch in [261.63, 329.63, 392.0]) / 4
    # It takes logarithms of its spectrum. With less noise there, TensorFlow with and without oneDNN differs by 8e-4.
    noise = np.random.default_rng(0).normal(0, 0.1, len(seconds))
    audio = (chord + noise).astype(np.float32).reshape(1, -1, 1)
    # `tf.saved_model.load` fails on its optimiser, which is Keras 2's.
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(model)).signature_def["serving_default"]
        fetches = {name: output.name for name, output in signature.outputs.items()}
        expected = session.run(fetches, {signature.inputs["input_2"].name: audio})
    results = dict(zip(expected, predict(model, {"input_2": audio}, list(expected)), strict=True))
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], rtol=0, atol=1e-4, strict=True, err_msg=name)
    # Its notes are the keys of a piano, which start at MIDI's 21.
    assert sorted(21 + results["note"][0].mean(axis=0).argsort()[-3:]) == [60, 64, 67]
