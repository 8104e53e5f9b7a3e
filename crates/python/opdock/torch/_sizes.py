"""Fits formulas to a shape function, which takes only numbers, for sizes that PyTorch keeps symbolic.

A fit rests on samples. The graph carries it, and the kernel checks it in every call.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

Sizes = Sequence[int | None]
"""The dims of all results in a row. None is unknown."""

Evaluate = Callable[[Sequence[int]], Sizes | None]
"""The sizes for these values of the variables: None if the op refuses them, and empty if they change a rank."""

Group = tuple[int, ...]
"""Variables that the op needs to be equal."""

# An op may take only multiples of one of these, or divide a size by it.
_STEPS = (1, 2, 3, 4, 5, 8, 16, 32, 64, 128, 256)
_SAMPLES = (*range(2, 10), *(4**power + offset for power in range(2, 16) for offset in (0, 1 + power)))
_MOST_GROUPS = 200


class Term(NamedTuple):
    """`factor * (variable // divisor)`."""

    factor: int
    variable: int
    divisor: int


class Formula(NamedTuple):
    constant: int
    terms: tuple[Term, ...]

    def at(self, values: Sequence[int]) -> int:
        return sum((factor * (values[variable] // divisor) for factor, variable, divisor in self.terms), self.constant)


class Fit(NamedTuple):
    # For each size, a formula, or else the variables that it depends on in some other way, or None if it is unknown.
    sizes: Sequence[Formula | frozenset[int] | None]
    groups: Sequence[Group]
    # The variables of which the op takes no other value.
    pinned: Sequence[int]


def fit(evaluate: Evaluate, example: Sequence[int], base: Sizes) -> Fit:
    """`base` are the sizes at the `example` values."""

    def moved(changes: dict[Group, int]) -> list[int]:
        values = list(example)
        for group, value in changes.items():
            for variable in group:
                values[variable] = value
        return values

    def least_step(group: Group) -> int | None:
        start = example[group[0]]
        nearby = ((step, value) for step in _STEPS for value in (start + step, start - step) if value > 0)
        return next((step for step, value in nearby if evaluate(moved({group: value})) is not None), None)

    steps, pinned = _groups(example, least_step)
    samples: dict[Group, dict[int, Sizes]] = {}
    for group, step in steps.items():
        start = example[group[0]]
        values = {start % step + step * count for count in _SAMPLES} | {start + step * count for count in (-1, 1, 2)}
        tried = {value: evaluate(moved({group: value})) for value in sorted(values) if value > 1}
        samples[group] = {value: sizes for value, sizes in tried.items() if sizes is not None}
    if not all(len(sizes) == len(base) for own in samples.values() for sizes in own.values()):
        return Fit([None if size is None else Formula(size, ()) for size in base], [], range(len(example)))

    # Each group's influence may change with another's value, as in the larger of two sizes.
    def sample(group: Group, position: int) -> int:
        values = list(samples[group]) or [example[group[0]]]
        return values[position % len(values)]

    points = [
        moved({group: sample(group, start + index) for index, group in enumerate(steps)}) for start in (0, 11, 17)
    ]
    together = [(values, sizes) for values in points if len(steps) > 1 and (sizes := evaluate(values)) is not None]

    def fit_size(index: int, size: int) -> Formula | frozenset[int]:
        seen = {group: {value: sizes[index] for value, sizes in own.items()} for group, own in samples.items()}
        terms = {group: _term(group[0], example[group[0]], size, own) for group, own in seen.items()}
        if None in terms.values():
            return frozenset(itertools.chain(*(group for group, term in terms.items() if term is None or term.factor)))
        varying = tuple(term for term in terms.values() if term and term.factor)
        formula = Formula(size - Formula(0, varying).at(example), varying)
        holds = all(len(sizes) == len(base) and formula.at(values) == sizes[index] for values, sizes in together)
        return formula if holds else frozenset(itertools.chain(*steps))

    return Fit(
        [None if size is None else fit_size(index, size) for index, size in enumerate(base)], list(steps), pinned
    )


def _groups(example: Sequence[int], least_step: Callable[[Group], int | None]) -> tuple[dict[Group, int], list[int]]:
    """The smallest groups that can change, each with its least step, and the variables that are in none."""
    steps: dict[Group, int] = {}
    pinned = []
    for value in dict.fromkeys(example):
        left = [variable for variable, own in enumerate(example) if own == value]
        for group in _subsets(tuple(left)):
            if set(group) <= set(left) and (step := least_step(group)):
                steps[group] = step
                left = [variable for variable in left if variable not in group]
        if len(left) > 1 and (step := least_step(tuple(left))):
            steps[tuple(left)] = step
        else:
            pinned += left
    return steps, pinned


def _subsets(variables: Group) -> Iterator[Group]:
    """Each alone, and then a bounded number of larger ones, smallest first."""
    by_size = (itertools.combinations(variables, size) for size in range(1, len(variables) + 1))
    return itertools.islice(itertools.chain.from_iterable(by_size), len(variables) + _MOST_GROUPS)


def _term(variable: int, start: int, size: int, seen: dict[int, int | None]) -> Term | None:
    """The term by which a size, which is `size` at `start`, follows a variable through all that was seen."""
    if None in seen.values():
        return None
    for divisor in _STEPS:
        moves = [(value // divisor - start // divisor, (own or 0) - size) for value, own in seen.items()]
        factor = next((rise // run for run, rise in moves if run), 0)
        if all(rise == factor * run for run, rise in moves):
            return Term(factor, variable, divisor)
    return None
