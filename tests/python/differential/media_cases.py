"""Cases for the ops on images, boxes, signals and complex numbers."""

import numpy as np

from .math_cases import binary


def finite(draw, dims):
    x = draw.tensor(dims, tame=True)
    return np.where(np.isfinite(x), x, np.ones_like(x))


def images(draw):
    return finite(draw, [2, 97, 131, 3] if draw.large else [draw.randint(1, limit) for limit in (2, 9, 9, 4)])


def image_size(draw):
    size = [draw.randint(100, 200) if draw.large else draw.randint(1, 20) for _ in range(2)]
    return draw.indices([0, 1] if draw.mistake() else size + [1] * draw.mistake(), np.int32)


def resize(draw):
    flags = ["align_corners", "half_pixel_centers"]
    chosen = flags if draw.mistake() else draw.sample(flags, draw.randint(0, 1))
    pixels = images(draw)
    return [pixels[0] if draw.mistake() else pixels, image_size(draw)], dict.fromkeys(chosen, True)


def boxes(draw, count):
    """Corners on a coarse grid, so that some boxes are equal, empty or flipped, and some lie outside."""
    return (draw.numpy.integers(-1, 10, [count, 4 + draw.mistake()]) / 8).astype(np.float32)


def crop_and_resize(draw):
    pixels, count = images(draw), draw.randint(1, 4)
    owners = draw.indices_below(len(pixels), [count + draw.mistake()], np.int32)
    attrs = {"method": draw.choice(["bilinear", "nearest"]), "extrapolation_value": draw.choice([0.0, -2.5])}
    return [pixels, boxes(draw, count), owners, image_size(draw)], attrs


def patches(draw):
    pixels = images(draw)
    attrs = {name: [1, draw.randint(1, 3), draw.randint(1, 3), 1] for name in ("ksizes", "strides", "rates")}
    fits = all((attrs["ksizes"][axis] - 1) * attrs["rates"][axis] <= pixels.shape[axis] for axis in (1, 2))
    return [pixels], attrs | {"padding": draw.choice(["SAME", "VALID"]) if fits else "SAME"}


def suppression(draw):
    count = 2000 if draw.large else draw.randint(0, 30)
    scores = draw.numpy.random(count + draw.mistake(), np.float32).round(draw.choice([1, 6]))
    limits = [1.5 if draw.mistake() else draw.choice([0, 0.25, 0.5, 1]), draw.choice([-np.inf, 0, 0.5])]
    most = draw.indices(draw.choice([0, 3, 40]), np.int32)
    return [boxes(draw, count), scores, most, *(np.array(limit, np.float32) for limit in limits)], {}


def padded_suppression(draw):
    return suppression(draw)[0], {"pad_to_max_output_size": draw.chance()}


def soft_suppression(draw):
    inputs, attrs = padded_suppression(draw)
    sigma = -1 if draw.mistake() else draw.choice([0, 0.5])
    if sigma:
        # Scores that have been lowered are not exact, so which of two equal ones wins is not either.
        inputs[1] = draw.numpy.random(inputs[1].shape, np.float32)
    return [*inputs, np.array(sigma, np.float32)], attrs


def rows(draw, width):
    return finite(draw, [300, width] if draw.large else [*(draw.dim() for _ in range(draw.randint(0, 2))), width])


def transform_length(draw):
    return draw.choice([256, 400] if draw.large else [1, 2, 3, 8, 12, 17, 64, 97])


def real_of(dtype):
    return np.finfo(dtype).dtype


def rfft(draw):
    length = transform_length(draw)
    inputs = [rows(draw, length + draw.choice([0, 0, 3])), draw.indices([length] * (1 + draw.mistake()), np.int32)]
    return inputs, {"Tcomplex": np.result_type(draw.dtype, np.complex64)}


def irfft(draw):
    length = transform_length(draw)
    inputs = [rows(draw, length // 2 + draw.choice([1, 1, 3])), draw.indices([length], np.int32)]
    return inputs, {"Treal": real_of(draw.dtype)}


CASES = {
    **dict.fromkeys(["ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"], resize),
    "CropAndResize": crop_and_resize,
    "ExtractImagePatches": patches,
    "NonMaxSuppressionV3": suppression,
    "NonMaxSuppressionV4": padded_suppression,
    "NonMaxSuppressionV5": soft_suppression,
    **dict.fromkeys(["FFT", "IFFT"], lambda draw: ([rows(draw, transform_length(draw))], {})),
    "RFFT": rfft,
    "IRFFT": irfft,
    **dict.fromkeys(
        ["Real", "Imag", "Angle", "ComplexAbs"],
        lambda draw: ([draw.tensor(draw.shape())], {"Tout": real_of(draw.dtype)}),
    ),
    "Conj": lambda draw: ([draw.tensor(draw.shape())], {}),
    "Complex": lambda draw: (binary(draw)[0], {"Tout": np.result_type(draw.dtype, np.complex64)}),
}
