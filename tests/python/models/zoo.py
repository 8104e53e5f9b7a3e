"""Keras models with seeded weights, and their export as SavedModels and as frozen graphs.

`python zoo.py FOLDER NAME...` exports each into FOLDER/NAME, with an input and TensorFlow's output.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

VOCABULARY = 50
Builder = Callable[[], keras.Model]


def chain(shape: tuple[int | None, ...], *steps: Callable, dtype: str = "float32") -> keras.Model:
    y = x = keras.Input(shape, dtype=dtype, name="x")
    for step in steps:
        y = step(y)
    return keras.Model(x, y)


def side_by_side(shape: tuple[int, ...], *steps: Callable, dtype: str = "float32") -> keras.Model:
    """Applies each step to the input, and joins all results into one row for each item."""

    def join(x: keras.KerasTensor) -> keras.KerasTensor:
        return layers.Concatenate()([layers.Flatten()(y) for step in steps for y in keras.tree.flatten(step(x))])

    return chain(shape, join, dtype=dtype)


def attention(is_masked: bool) -> keras.Model:
    def block(x: keras.KerasTensor) -> keras.KerasTensor:
        return layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))

    embedding = layers.Embedding(VOCABULARY, 16, mask_zero=is_masked)
    return chain((12,), embedding, block, layers.GlobalAveragePooling1D(), layers.Dense(3), dtype="int32")


def unet() -> keras.Model:
    def halves(x: keras.KerasTensor) -> keras.KerasTensor:
        outer = layers.Conv2D(4, 3, padding="same", activation="relu")(x)
        middle = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.MaxPooling2D()(outer))
        inner = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.MaxPooling2D()(middle))
        middle = layers.Concatenate()([middle, layers.Conv2DTranspose(8, 3, strides=2, padding="same")(inner)])
        both = [layers.UpSampling2D(interpolation=kind)(middle) for kind in ["bilinear", "nearest"]]
        return layers.Concatenate()([outer, *both])

    return chain((16, 16, 3), halves, layers.Conv2D(1, 1, activation="sigmoid"))


class WhileAndCond(layers.Layer):
    def call(self, x: tf.Tensor) -> tf.Tensor:
        def step(count: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return count + 1, tf.cond(tf.reduce_sum(y) > 0.0, lambda: y * 0.5 - 1.0, lambda: y + 0.75)

        return tf.while_loop(lambda count, y: count < 5, step, [0, x])[1]

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape


def application(name: str, size: int, classes: int = 10) -> keras.Model:
    x = keras.Input((size, size, 3), name="x")
    # Logits, since a thousand probabilities are all within 1e-4 of each other.
    model = getattr(keras.applications, name)(weights=None, input_tensor=x, classes=classes, classifier_activation=None)
    return keras.Model(x, model.output)


ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid
    log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus squareplus tanh
    tanh_shrink"""

# fmt: off
SMALL: dict[str, Builder] = {
    "mlp_plain": lambda: chain((8,), layers.Dense(16, "relu"), layers.Dense(3, "softmax")),
    "mlp_bn_dropout": lambda: chain(
        (8,), layers.Dense(16), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.5), layers.Dense(3)),
    "mlp_activations": lambda: chain(
        (8,), *(layers.Dense(8, name) for name in ["elu", "selu", "softplus", "relu6", "leaky_relu", "silu", "gelu"])),
    "cnn": lambda: chain(
        (16, 16, 3), layers.Conv2D(8, 3, activation="relu"), layers.MaxPooling2D(),
        layers.Conv2D(8, 3, padding="same", strides=2), layers.AveragePooling2D(2), layers.Flatten(), layers.Dense(3)),
    "conv1d": lambda: chain(
        (32, 4), layers.Conv1D(8, 3, activation="relu"), layers.Conv1D(8, 3, padding="causal", dilation_rate=2),
        layers.MaxPooling1D(), layers.GlobalAveragePooling1D(), layers.Dense(3)),
    "embed_avg": lambda: chain(
        (12,), layers.Embedding(VOCABULARY, 16), layers.GlobalAveragePooling1D(), layers.Dense(3), dtype="int32"),
    "embed_mha": lambda: attention(is_masked=False),
    "embed_mha_masked": lambda: attention(is_masked=True),
    "gru": lambda: chain((10, 4), layers.Bidirectional(layers.GRU(8)), layers.Dense(3)),
    "lstm": lambda: chain((10, 4), layers.LSTM(8), layers.Dense(3)),
    "lstm_unrolled": lambda: chain((5, 4), layers.LSTM(8, unroll=True), layers.Dense(3)),
    "unet": unet,
    "while_cond": lambda: chain((8,), layers.Dense(4), WhileAndCond()),
    "dense_layers": lambda: side_by_side(
        (3, 8), *(layers.Activation(name) for name in ACTIVATIONS.split()), layers.PReLU(), layers.ELU(0.5),
        layers.LeakyReLU(0.1), layers.ReLU(1.5, 0.1, 0.2), layers.Softmax(1), layers.Dense(4, use_bias=False),
        layers.EinsumDense("abc,cde->abde", (3, 2, 4), bias_axes="de"), layers.TimeDistributed(layers.Dense(2)),
        layers.Rescaling(2.0, 1.0), layers.Masking(), layers.Identity(), layers.GaussianNoise(1.0),
        layers.SpatialDropout1D(0.5), lambda x: layers.Dot(2, normalize=True)([x, x * x]),
        lambda x: [merge([x, x * x]) for merge in [layers.Add(), layers.Subtract(), layers.Multiply(), layers.Average(),
                                                   layers.Maximum(), layers.Minimum()]]),
    "convolution_1d_layers": lambda: side_by_side(
        (17, 4), layers.Conv1D(6, 3, strides=2, padding="same"), layers.Conv1D(6, 3, dilation_rate=3),
        layers.Conv1D(6, 2, padding="causal"), layers.SeparableConv1D(6, 3, depth_multiplier=2, padding="same"),
        layers.SeparableConv1D(6, 3, dilation_rate=2), layers.DepthwiseConv1D(3, strides=2),
        layers.Conv1DTranspose(3, 3, strides=2), layers.Conv1DTranspose(3, 4, strides=3, padding="same")),
    "convolution_2d_layers": lambda: side_by_side(
        (11, 10, 4), layers.Conv2D(6, (3, 2), strides=(2, 1), padding="same"), layers.Conv2D(6, 3, dilation_rate=2),
        layers.Conv2D(6, 3, dilation_rate=(2, 3), padding="same"), layers.SeparableConv2D(6, 3, depth_multiplier=2),
        layers.SeparableConv2D(6, 3, dilation_rate=2), layers.DepthwiseConv2D(3, strides=2, padding="same"),
        layers.DepthwiseConv2D(3, dilation_rate=2), layers.Conv2DTranspose(3, 3, strides=2),
        layers.Conv2DTranspose(3, (2, 4), strides=(3, 2), padding="same")),
    "grouped_convolution_layers": lambda: side_by_side(
        (9, 8, 4), layers.Conv2D(6, 3, groups=2), layers.Conv2D(8, 3, strides=2, padding="same", groups=4),
        lambda x: layers.Conv1D(4, 3, groups=2)(layers.Reshape((72, 4))(x))),
    "pooling_layers": lambda: side_by_side(
        (9, 8, 3), layers.MaxPooling2D(3, 2, "same"), layers.MaxPooling2D((2, 3)), layers.AveragePooling2D(2, 1),
        layers.AveragePooling2D(3, 2, "same"), layers.GlobalMaxPooling2D(), layers.GlobalAveragePooling2D(),
        layers.MaxPooling2D(data_format="channels_first"),
        lambda x: [pool(layers.Reshape((72, 3))(x)) for pool in [
            layers.MaxPooling1D(3, 2, "same"), layers.AveragePooling1D(5, 3, "same"), layers.GlobalMaxPooling1D(),
            layers.GlobalAveragePooling1D()]]),
    "normalisation_layers": lambda: side_by_side(
        (5, 4, 6), layers.BatchNormalization(), layers.BatchNormalization(1, scale=False), layers.LayerNormalization(),
        layers.LayerNormalization([1, 2, 3]), layers.GroupNormalization(3), layers.UnitNormalization(),
        layers.RMSNormalization(), layers.Normalization(mean=0.5, variance=2.0)),
    "attention_layers": lambda: side_by_side(
        (6, 8), lambda x: layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True),
        lambda x: layers.MultiHeadAttention(2, 4, 3)(x, x[:, :4], return_attention_scores=True),
        lambda x: layers.GroupQueryAttention(4, 4, 2)(x, x), lambda x: layers.Attention(use_scale=True)([x, x]),
        lambda x: layers.Attention(score_mode="concat")([x, x], use_causal_mask=True),
        lambda x: layers.AdditiveAttention()([x, x])),
    "recurrent_layers": lambda: side_by_side(
        (5, 4), layers.SimpleRNN(3, return_sequences=True), layers.LSTM(3, go_backwards=True, return_state=True),
        layers.GRU(3, reset_after=False), layers.RNN([layers.LSTMCell(3), layers.GRUCell(2)]),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True), merge_mode="sum"),
        lambda x: layers.ConvLSTM1D(2, 2)(layers.Reshape((5, 4, 1))(x))),
    "masked_recurrent_layers": lambda: chain(
        (None,), layers.Embedding(VOCABULARY, 6, mask_zero=True),
        layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.GRU(3), dtype="int32"),
    "reshaping_layers": lambda: side_by_side(
        (4, 6, 2), layers.Reshape((-1, 3)), layers.Permute((2, 3, 1)), layers.Cropping2D(((1, 0), (2, 1))),
        layers.ZeroPadding2D((1, 2)), layers.CenterCrop(2, 2), layers.Resizing(7, 5),
        layers.Resizing(3, 9, interpolation="nearest"), layers.UpSampling2D((2, 3)),
        layers.UpSampling2D(interpolation="bilinear"), lambda x: layers.RepeatVector(2)(layers.Flatten()(x)),
        lambda x: [step(layers.Reshape((24, 2))(x)) for step in [
            layers.Cropping1D((1, 2)), layers.ZeroPadding1D(2), layers.UpSampling1D(3)]]),
}
# fmt: on

APPLICATIONS: dict[str, Builder] = {
    "resnet50": partial(application, "ResNet50", 64),
    "mobilenetv2": partial(application, "MobileNetV2", 64),
    "mobilenet": partial(application, "MobileNet", 64),
    "mobilenetv3": partial(application, "MobileNetV3Small", 64),
    "resnet50v2": partial(application, "ResNet50V2", 64),
    "efficientnetb0": partial(application, "EfficientNetB0", 64),
    "efficientnetv2b0": partial(application, "EfficientNetV2B0", 64),
    "densenet121": partial(application, "DenseNet121", 64),
    "inceptionv3": partial(application, "InceptionV3", 107),
}

FULL_SIZE: dict[str, Builder] = {
    "resnet50_224": partial(application, "ResNet50", 224, 1000),
    "mobilenetv2_224": partial(application, "MobileNetV2", 224, 1000),
    "lstm_256": lambda: chain((100, 128), layers.LSTM(256), layers.Dense(10)),
}


def sample(model: keras.Model, count: int, rng: np.random.Generator) -> np.ndarray:
    shape = [count, *(size or 7 for size in model.input.shape[1:])]
    if model.input.dtype == "int32":
        tokens = rng.integers(1, VOCABULARY, shape, np.int32)
        tokens[0, -3:] = 0
        return tokens
    # Some applications divide their pixels by 255.
    scale = 100 if any(isinstance(layer, layers.Rescaling) for layer in model.layers[:2]) and len(shape) == 4 else 1
    return scale * rng.standard_normal(shape, np.float32)


def build(name: str) -> tuple[keras.Model, np.ndarray]:
    """A model and an input for it. No weight is left at 0 or 1, where a fault in its use would not show."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = (SMALL | APPLICATIONS | FULL_SIZE)[name]()
    for weight in model.trainable_weights:
        value = weight.numpy()
        if value.min() == value.max():
            weight.assign(value + rng.uniform(-0.2, 0.2, value.shape).astype(value.dtype))
    # Without the statistics of real activations, those of a deep model vanish and its output is the last bias.
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    if norms:
        dropouts = {layer: layer.rate for layer in model.layers if isinstance(layer, layers.Dropout)}
        for layer in dropouts:
            layer.rate = 0.0
        for norm in norms:
            norm.momentum = 0.0
            # With half of its units off, a random network this deep multiplies a rounding error by thousands.
            norm.beta.assign_add(tf.fill(norm.beta.shape, 0.5))
        model(sample(model, 4 if name in FULL_SIZE else 16, rng), training=True)
        for layer, rate in dropouts.items():
            layer.rate = rate
    return model, sample(model, 1 if name in FULL_SIZE else 2, rng)


def export(name: str, folder: Path) -> None:
    """Writes the SavedModel, whose signature takes `x` and gives `output_0`, with `input.npy` and `output.npy`.

    `frozen.pb` has `Switch` and `Merge`, and `functional.pb`, if there is one, `While` and `If`. They take `x` and give
    `Identity`.
    """
    model, x = build(name)
    model.export(folder, verbose=False)
    function = tf.function(model).get_concrete_function(tf.TensorSpec(model.input.shape, x.dtype, "x"))
    np.save(folder / "input.npy", x)
    np.save(folder / "output.npy", function(x).numpy())
    frozen = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
    if any(node.op == "Merge" for node in frozen.node):
        functional = convert_variables_to_constants_v2(function, lower_control_flow=False).graph.as_graph_def()
        (folder / "functional.pb").write_bytes(functional.SerializeToString())


if __name__ == "__main__":
    for name in sys.argv[2:]:
        export(name, Path(sys.argv[1]) / name)
