"""Where things are in the folder of `cargo xtask test --gpu`, and shapes that reach every path of a kernel."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2]
EXAMPLE = FOLDER / "plugins" / "libopdock_example_cuda.so"

# Rows for a warp and for a block, in packs and not, longer than a block keeps in registers, many of them, and none.
SHAPES = [(1,), (5, 3), (2, 3, 64), (70, 1000), (3, 4096), (3, 4099), (2, 40_000), (1100, 8), (0, 8), (3, 0)]
