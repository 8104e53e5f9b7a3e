"""Cases for `Einsum`: the equations of attention and dense layers, and random ones."""

import numpy as np

USUAL = ["abc,cde->abde", "aecd,abcd->acbe", "acbe,aecd->abcd", "abcd,cde->abe", "...ab,bc->...ac", "ab,cb->ca"]


def random_equation(draw):
    """Letters may occur twice in one tensor, or in no other."""
    inputs = [draw.choices("abcde", k=draw.randint(0, 3)) for _ in range(draw.choice([1, 2, 2, 2]))]
    letters = sorted({letter for subscript in inputs for letter in subscript})
    output = draw.sample(letters, draw.randint(0, len(letters)))
    output += draw.sample(output, 1) if output and draw.chance(0.1) else []
    if draw.chance(0.4):
        for subscript in [*inputs, output]:
            if draw.chance(0.95 if subscript is output else 0.8):
                subscript.insert(draw.randint(0, len(subscript)), "...")
    return ",".join(map("".join, inputs)) + "->" + "".join(output)


def einsum(draw):
    equation = draw.choice(USUAL) if draw.large or draw.chance(0.2) else random_equation(draw)
    sizes = {letter: draw.randint(8, 24) if draw.large else draw.dim() for letter in "abcde"}
    unnamed, inputs = [draw.randint(1, 3) for _ in range(draw.randint(0, 2))], []
    for subscript in equation.split("->")[0].replace("...", ".").split(","):
        dims = [
            dim for letter in subscript for dim in ([sizes[letter]] if letter in sizes else draw.broadcastable(unnamed))
        ]
        inputs.append(draw.tensor(draw.spoiled(dims), tame=True))
    if any(x.size == 0 for x in inputs):
        # A sum of no terms is 0 here. TensorFlow multiplies that by the other input, which may not be finite.
        inputs = [np.ones_like(x) for x in inputs]
    return [inputs], {"equation": equation}
