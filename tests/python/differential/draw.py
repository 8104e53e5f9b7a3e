"""Seeded random shapes, values and indices, valid more often than not."""

import math
import os
import random

import ml_dtypes
import numpy as np

from .driver import is_float

SEED = os.environ.get("OPDOCK_SEED", "0")
# Kernels use threads from this many elements.
PARALLEL = 65_536


class Draw(random.Random):
    """Draws the parts of cases with one element type. While `large` is set, they are large and valid."""

    def __init__(self, label, dtype=None):
        super().__init__(f"{SEED} {label}")
        self.numpy = np.random.default_rng(self.getrandbits(64))
        self.dtype = dtype
        self.large = False

    def chance(self, probability=0.5):
        return self.random() < probability

    def mistake(self):
        """Whether to spoil this part of the case."""
        return not self.large and self.chance(0.06)

    def dim(self):
        return self.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7])

    def shape(self, least=0, most=4):
        """Dims of a rank between the bounds."""
        if self.large:
            dims = [self.choice([1, 2, 3, 8, 17, 33]) for _ in range(self.randint(max(least, 1), most) - 1)]
            dims.append(self.randint(PARALLEL + 1, 3 * PARALLEL) // math.prod(dims) + 1)
        else:
            dims = [self.dim() for _ in range(self.randint(least, most))]
            if dims and self.chance(0.3):
                dims[0] = self.choice([8, 9, 15, 16, 17, 31, 32, 33, 63, 65, 100, 129])
        self.shuffle(dims)
        return dims

    def spoiled(self, dims):
        """`dims`, or by mistake dims of another size or rank."""
        dims = list(dims)
        if self.mistake():
            at = self.randint(0, len(dims))
            dims[at : at + self.randint(0, 1)] = [self.dim()] * self.randint(0, 1)
        return dims

    def broadcastable(self, dims):
        """Dims that broadcast to `dims`."""
        if self.chance(0.3):
            return self.spoiled(dims)
        kept = dims[self.randint(0, len(dims)) :] if self.chance() else dims
        return self.spoiled(1 if self.chance(0.35) else dim for dim in kept)

    def axis(self, rank):
        """An axis, as often negative as not."""
        if rank == 0 or self.mistake():
            return self.choice([rank, -rank - 1, rank + 1, -rank - 2])
        return self.randrange(-rank, rank)

    def index_type(self):
        return np.dtype(self.choice([np.int32, np.int64]))

    def indices(self, values, dtype=None):
        return np.array(values, dtype or self.index_type())

    def indices_below(self, limit, dims, dtype=None):
        """Indices from 0 to `limit`, of which one may be outside by mistake."""
        indices = self.indices(self.numpy.integers(0, max(limit, 1), dims), dtype)
        if indices.size and self.mistake():
            indices.flat[self.randrange(indices.size)] = self.choice([-1, -limit - 1, limit, limit + 5])
        return indices

    def tensor(self, dims, dtype=None, tame=False):
        """Values with ties, limits and non-finite ones. Sums and products of `tame` floats do not overflow."""
        dtype, size = np.dtype(dtype or self.dtype), math.prod(dims)
        if dtype.kind == "O":
            values = np.array([self.randbytes(self.randrange(3)) for _ in range(size)], object)
        elif dtype.kind == "b":
            values = self.numpy.random(size) < 0.5
        elif dtype.kind == "c":
            values = self.numpy.normal(size=size) + 1j * self.numpy.normal(size=size)
        else:
            values = self.floats(size, dtype, tame) if is_float(dtype) else self.integers(size, dtype)
        return values.astype(dtype).reshape(dims)

    def integers(self, size, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if self.chance():
            return self.numpy.integers(max(low, -5), 6, size, dtype)
        values = self.numpy.integers(low, high, size, dtype, endpoint=True)
        return self.sprinkle(values, [low, low + 1, 0, 1, high - 1, high], 0.2)

    def floats(self, size, dtype, tame):
        limits = ml_dtypes.finfo(dtype)
        values = self.numpy.normal(size=size) * self.choice([1, 1, 4] if tame else [0.01, 1, 1, 4, 30, 300])
        specials = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]
        if self.chance(0.15):
            values = values.round()
        if not tame:
            specials += [0.5, 2.0, -float(limits.max), float(limits.max), float(limits.tiny), -float(limits.tiny)]
            if self.chance(0.2):
                exponents = self.numpy.uniform(limits.minexp, limits.maxexp - 1, size)
                values = np.copysign(np.exp2(exponents), values)
        if self.chance(0.4):
            values = self.sprinkle(values, specials, 2 / max(size, 8) if tame else 0.2)
        return values

    def sprinkle(self, values, specials, share):
        chosen = self.numpy.choice(np.array(specials, values.dtype), values.size)
        return np.where(self.numpy.random(values.size) < share, chosen, values)
