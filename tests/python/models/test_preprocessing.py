"""SavedModels that carry the steps before and after their network: on text, on sound and on boxes."""

import keras
import numpy as np
import pytest
import tensorflow as tf

WORDS = ["the", "cat", "sat", "on", "mat", "café"]
SENTENCES = np.array([[b"The cat sat on the mat."], [b""], ["A café,  for a CAT!?".encode()]])
NOISE = np.random.default_rng(0).random([2, 1600], np.float32)


def detect(x):
    boxes, image = tf.reshape(x[0, :400], [-1, 4]), tf.reshape(x[1], [1, 40, 40, 1])
    kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, x[1, :100], 5, 0.3))
    return tf.image.crop_and_resize(image, kept, tf.zeros_like(kept[:, 0], tf.int32), [4, 4])


# Each makes a step, and has an input for it.
STEPS = {
    "tokens": (lambda: keras.layers.TextVectorization(vocabulary=WORDS, output_sequence_length=8), SENTENCES),
    "word_counts": (lambda: keras.layers.TextVectorization(vocabulary=WORDS, output_mode="count"), SENTENCES),
    "hashing": (lambda: keras.layers.Hashing(1000), np.array([[3], [-40], [2**40]])),
    "mel_spectrogram": (lambda: keras.layers.MelSpectrogram(400, 160, num_mel_bins=20), NOISE),
    "inverse_stft": (lambda: lambda x: tf.signal.inverse_stft(tf.signal.stft(x, 256, 64), 256, 64), NOISE),
    "detection": (lambda: detect, NOISE),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_agrees_with_tensorflow(name, tmp_path, predict):
    (make, x), archive = STEPS[name], keras.export.ExportArchive()
    step = make()
    expected = np.asarray(step(tf.constant(x)))
    if isinstance(step, keras.Layer):
        archive.track(step)
    archive.add_endpoint("serve", lambda x: step(x), [tf.TensorSpec([None, *x.shape[1:]], tf.constant(x).dtype, "x")])
    archive.write_out(tmp_path / name, verbose=False)
    (result,) = predict(tmp_path / name, {"x": x}, ["output_0"])
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, strict=True)
