"""Measures opdock and a peer in turn, and prints each ratio beside its target."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 7
PEERS = Path(__file__).parent / "peers"
ROOT = Path(__file__).resolve().parents[1]

Measure = Callable[[], float]
Word = str | int | Path


def number(*command: Word, env: dict[str, str] | None = None) -> float:
    """Runs a program that prints one number. What else it says is shown only if it fails."""
    words = [str(word) for word in command]
    result = subprocess.run(words, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{result.stderr}{' '.join(words)} ended with {result.returncode}")
    return float(result.stdout)


def median_ns(work: Callable[[], object]) -> float:
    """The median time of `work` over a quarter of a second, as opdock-bench takes it."""
    work()
    times: list[int] = []
    start = time.perf_counter()
    while time.perf_counter() - start < 0.25 or len(times) < 5:
        began = time.perf_counter_ns()
        work()
        times.append(time.perf_counter_ns() - began)
    return statistics.median(times)


def nanoseconds(value: float) -> str:
    scale, unit = next(step for step in [(1e9, "s"), (1e6, "ms"), (1e3, "us"), (0, "ns")] if value >= step[0])
    return f"{value / max(scale, 1):.3g} {unit}"


def mebibytes(value: float) -> str:
    return f"{value / 2**20:.3g} MiB"


def heading(title: str) -> None:
    print(f"\n### {title}\n")
    print("| Work | opdock | Beside | Its figure | Ratio | Target | Met |\n|---|---|---|---|---|---|---|", flush=True)


def compare(
    work: str,
    ours: Measure,
    peer_name: str,
    peer: Measure,
    target: float | None,
    unit: Callable[[float], str] = nanoseconds,
    rounds: int = ROUNDS,
) -> None:
    """Alternates the two, so that a drift in the machine's speed meets both, and prints the ratio of their medians."""
    pairs = [(ours(), peer()) for _ in range(rounds)]
    own, other = (statistics.median(side) for side in zip(*pairs, strict=True))
    verdict = "| " if target is None else f"{target:.3g} | {'yes' if round(own / other, 2) <= target else 'no'}"
    print(f"| {work} | {unit(own)} | {peer_name} | {unit(other)} | {own / other:.2f} | {verdict} |", flush=True)


@dataclass(frozen=True)
class Setting:
    """What has been built, and a folder for whatever a suite makes."""

    dist: Path
    bench: Path
    scratch: Path

    def plugin(self, name: str) -> Path:
        return self.dist / "plugins" / f"libopdock_{name}.so"

    def ours(self, *args: Word, plugin: str | None = None) -> Measure:
        """One case of opdock-bench."""
        return lambda: number(self.bench, *args, env={"OPDOCK_PLUGIN_PATH": str(self.plugin(plugin) if plugin else "")})

    def compile(self, source: str, *flags: Word) -> Path:
        """Builds a file in `peers/`."""
        output = self.scratch / (Path(source).stem + (".so" if "-shared" in flags else ""))
        compiler = ["c++", "-std=c++17"] if source.endswith(".cc") else ["cc"]
        subprocess.check_call([*compiler, "-O3", "-DNDEBUG", PEERS / source, *map(str, flags), "-o", output])
        return output

    def rerun_in_sandbox(self, suite: str, python: str = sys.executable) -> None:
        """Runs a suite's file in a network namespace, with this setting as its arguments."""
        sandbox: list[Word] = [sys.executable, ROOT / "tests/python/cloud/sandbox.py"]
        command = [*sandbox, python, suite, self.dist, self.bench, self.scratch]
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        subprocess.check_call([str(word) for word in command], env=os.environ | {"PYTHONPATH": path})
