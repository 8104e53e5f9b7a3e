"""A parallel device over two local devices, against one device."""

from harness import Setting, compare, heading

# 1.8 times the throughput.
TARGET = 1 / 1.8


def run(setting: Setting) -> None:
    heading("A parallel device over two local devices: one op on two inputs, each kernel on one thread")
    for op, size, target in [
        ("MatMul", 1024, TARGET),
        ("MatMul", 512, TARGET),
        ("Tanh", 2048, TARGET),
        ("Neg", 2, None),
    ]:
        two, one = (setting.ours("parallel", case, op, size) for case in ["two", "one"])
        compare(f"`{op}`, {size} x {size} floats", two, "one device", one, target)
