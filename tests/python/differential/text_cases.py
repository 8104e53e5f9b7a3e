"""Cases for the ops that make or read strings."""

import math

import numpy as np

from .driver import DTYPES, is_float

PIECES = ["a", "B", "ab", "é", "Ü", "ß", "日本", " ", "  ", "\t", "\n", "\v", ",", ",,", "!", "$", "'", '"', "\\", "7"]
# The first is what Keras's TextVectorization strips.
PATTERNS = [
    r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']',
    r"(a)(b)?",
    r"^ +| +$",
    r"\w+",
    r"[[:punct:]]",
    "a*",
    ".",
    "(",
]


def small_shape(draw, least=0, most=3):
    return [200] if draw.large else [draw.dim() for _ in range(draw.randint(least, most))]


def strings(texts, dims):
    return np.array([text.encode() for text in texts], object).reshape(dims)


def texts(draw, dims=None, longest=8):
    dims = small_shape(draw) if dims is None else dims
    return strings(("".join(draw.choices(PIECES, k=draw.randint(0, longest))) for _ in range(math.prod(dims))), dims)


def change_case(draw):
    return [texts(draw)], {"encoding": "latin-1" if draw.mistake() else draw.choice(["", "utf-8"])}


def replace(draw):
    pattern = draw.choice(PATTERNS)
    rewrite = draw.choice(["", " ", "$1", r"<\0>", r"\\", *([r"\2-\1"] if "(b)" in pattern else [])])
    return [texts(draw)], {"pattern": pattern, "rewrite": rewrite, "replace_global": draw.chance(0.7)}


def join(draw):
    dims = small_shape(draw)
    inputs = [texts(draw, draw.spoiled(dims) if draw.chance(0.7) else []) for _ in range(draw.randint(1, 3))]
    return [inputs], {"separator": draw.choice(["", ", "])}


def split(draw):
    separator = strings([draw.choice(["", "", " ", ",", ",,", "ab"])], [])
    return [texts(draw, draw.spoiled(small_shape(draw, 1, 1))), separator], {"maxsplit": draw.choice([-1, -1, 1, 2])}


def as_string(draw):
    attrs = {}
    if draw.dtype.kind != "b" and draw.chance():
        attrs = {"width": draw.randint(0, 12), "fill": draw.choice(["", "0", "-", *" +" * (draw.dtype.kind != "u")])}
    if is_float(draw.dtype) or draw.mistake():
        attrs |= {"precision": draw.randint(-1, 9)} | draw.choice([{}, {"scientific": True}, {"shortest": True}])
    return [draw.tensor(small_shape(draw))], attrs


def to_number(draw):
    values = draw.tensor(small_shape(draw))
    forms = ["{}", " {} ", "{:+}", *(["{:e}", "{:.3f}"] if is_float(draw.dtype) else [])]
    written = [draw.choice(forms).format(value) for value in values.ravel().tolist()]
    if written and draw.mistake():
        written[0] = draw.choice(["", "1 2", "one", "1,5"])
    return [strings(written, values.shape)], {"out_type": draw.dtype}


def string_format(draw):
    dtypes = [dtype for dtype in DTYPES.values() if dtype.kind != "c"]
    # TensorFlow writes an empty tensor as nothing, or as if something had been left out of it.
    shapes = [[max(dim, 1) for dim in dims] for dims in (small_shape(draw) for _ in range(draw.randint(1, 3)))]
    inputs = [
        texts(draw, dims) if dtype.kind == "O" else draw.tensor(dims, dtype)
        for dtype, dims in zip(draw.sample(dtypes, 3), shapes, strict=False)
    ]
    placeholder = draw.choice(["%s", "{}"])
    template = "a " + " b ".join([placeholder] * (len(inputs) + draw.mistake())) + "."
    return [inputs], {"template": template, "placeholder": placeholder, "summarize": draw.choice([-1, 1, 2, 3])}


CASES = {
    **dict.fromkeys(["StringLower", "StringUpper"], change_case),
    "StringStrip": lambda draw: ([texts(draw)], {}),
    "StringLength": lambda draw: ([texts(draw)], {"unit": draw.choice(["BYTE", "UTF8_CHAR"])}),
    "StringToHashBucketFast": lambda draw: (
        [texts(draw, longest=draw.choice([4, 40, 200]))],
        {"num_buckets": draw.choice([1, 7, 2**63 - 1])},
    ),
    "StaticRegexReplace": replace,
    "StringJoin": join,
    "StringSplitV2": split,
    "AsString": as_string,
    "StringToNumber": to_number,
    "StringFormat": string_format,
}
