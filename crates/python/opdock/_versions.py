"""The oldest version of each framework that its bridge supports."""

import re

OLDEST = {"JAX": "0.5.3", "ONNX Runtime": "1.18", "PyTorch": "2.10", "TensorFlow": "2.18"}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def require(framework: str, version: str) -> None:
    """Refuses a version that is too old, before anything else fails on it."""
    if _numbers(version) < _numbers(OLDEST[framework]):
        raise ImportError(f"opdock needs {framework} {OLDEST[framework]} or later, but this is {version}")
