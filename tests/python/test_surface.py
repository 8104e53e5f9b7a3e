"""Each line of tests/frozen/surface/python.txt still holds, and each public name has its line."""

import ast
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RECORD = ROOT / "tests/frozen/surface/python.txt"
PACKAGE = ROOT / "crates/python/opdock"


def definitions(path):
    """Read from the source, so that no framework is needed."""
    body = ast.parse(path.read_text()).body
    return {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def assigned(path, name):
    nodes = (node for node in ast.parse(path.read_text()).body if isinstance(node, ast.Assign))
    return next((ast.literal_eval(node.value) for node in nodes if ast.unparse(node.targets[0]) == name), None)


def describe(name, node):
    if isinstance(node, ast.ClassDef):
        return [name, *(f"{name} is a {ast.unparse(base)}" for base in node.bases)]
    positional = node.args.posonlyargs + node.args.args
    defaults = [None] * (len(positional) - len(node.args.defaults)) + node.args.defaults + node.args.kw_defaults
    places = [*range(len(positional)), *["keyword"] * len(node.args.kwonlyargs)]
    parameters = list(zip(places, positional + node.args.kwonlyargs, defaults, strict=True))
    required = ", ".join(arg.arg for _, arg, default in parameters if default is None)
    optional = (f"{name} {place}: {arg.arg}={ast.unparse(default)}" for place, arg, default in parameters if default)
    return [f"{name}({required})", *optional]


def surface():
    top, lines = PACKAGE / "__init__.py", []
    for name in assigned(top, "__all__"):
        lines += describe(f"opdock.{name}", definitions(PACKAGE / f"{assigned(top, '_HOMES')[name]}.py")[name])
    # Projects and their wheels use the last two.
    for module in [*assigned(top, "_SUBMODULES"), "build", "published"]:
        path = PACKAGE / module / "__init__.py" if (PACKAGE / module).is_dir() else PACKAGE / f"{module}.py"
        found = definitions(path)
        for name in assigned(path, "__all__") or [name for name in found if not name.startswith("_")]:
            lines += describe(f"opdock.{module}.{name}", found[name])
    return set(lines)


def test_the_surface_has_only_grown_and_is_recorded():
    recorded, current = set(RECORD.read_text().splitlines()), surface()
    assert recorded - current == set(), "these have been released, and are gone or changed"
    if "OPDOCK_RECORD" in os.environ:
        RECORD.write_text("".join(f"{line}\n" for line in sorted(current)))
    else:
        assert current - recorded == set(), "to promise these for good, run the test with OPDOCK_RECORD=1"
