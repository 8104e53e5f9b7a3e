"""Sizes that XLA learns only when it compiles, such as that of a variable batch.

A shape function takes numbers, so it runs on samples, and a formula that fits them all is kept. The handler compares
each result with what the kernel asks for, so a formula that fails elsewhere is an error there, and no wrong result.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from opdock.errors import Error

# Sampled sizes are multiples of this, so that an op may need them to be divisible.
_UNIT = 384

Formula = Callable[[Sequence[Any]], Any]
"""A size of a result, from the sizes that are symbolic. It works on numbers and on symbols."""


def are_known(shapes: Sequence[Any]) -> bool:
    return all(shape is not None and None not in shape for shape in shapes)


def fit(infer: Callable[[Sequence[int]], list[Any]], symbols: Sequence[Any]) -> tuple[tuple[Any, ...], ...] | None:
    """The shapes of the results in terms of `symbols`, if formulas fit. `infer` takes a size for each symbol."""

    def sample(sizes: Sequence[int]) -> list[Any] | None:
        try:
            shapes = infer(sizes)
        except Error:
            return None
        return shapes if are_known(shapes) else None

    base = [_UNIT * (index + 2) for index in range(len(symbols))]

    def changed(index: int, size: int) -> list[int]:
        return [*base[:index], size, *base[index + 1 :]]

    steps = [changed(index, size + _UNIT) for index, size in enumerate(base)]
    # An op may refuse these, and then never gives a result for them.
    others = [changed(index, size) for index in range(len(base)) for size in (1, 2, 3, 4, 7, 1001, _UNIT << 12)]
    trials = [(sizes, sample(sizes)) for sizes in [base, *steps, *others, [3 * size for size in base]]]
    if any(shapes is None for _, shapes in trials[: len(steps) + 1]):
        return None
    taken = [(sizes, shapes) for sizes, shapes in trials if shapes is not None]
    if len({tuple(map(len, shapes)) for _, shapes in taken}) > 1:
        return None

    def size(result: int, axis: int) -> Any:
        first, *stepped = (shapes[result][axis] for _, shapes in taken[: len(steps) + 1])
        for formula in _formulas(base, first, stepped):
            if all(formula(sizes) == shapes[result][axis] for sizes, shapes in taken):
                return formula(symbols)
        return None

    shapes = [tuple(size(result, axis) for axis in range(len(shape))) for result, shape in enumerate(taken[0][1])]
    return None if any(dim is None for shape in shapes for dim in shape) else tuple(shapes)


def _formulas(base: Sequence[int], size: int, stepped: Sequence[int]) -> Iterator[Formula]:
    """Sums, rounded in each way, and then a product, that give `size` for `base`."""
    slopes = [Fraction(own - size, _UNIT) for own in stepped]
    divisor = math.lcm(*(slope.denominator for slope in slopes))

    def weighed(sizes: Sequence[Any]) -> Any:
        return sum(int(slope * divisor) * own for slope, own in zip(slopes, sizes, strict=True) if slope)

    def rounded(offset: int) -> Formula:
        return lambda sizes: (weighed(sizes) + offset) // divisor

    def product(sizes: Sequence[Any]) -> Any:
        return math.prod(own for slope, own in zip(slopes, sizes, strict=True) if slope)

    yield from (rounded(size * divisor - weighed(base) + rest) for rest in range(divisor))
    factor = Fraction(size, product(base))
    yield lambda sizes: factor.numerator * product(sizes) // factor.denominator
