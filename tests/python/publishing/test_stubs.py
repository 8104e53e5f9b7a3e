"""The stubs in a wheel say what its functions take, and hold the plugin's words as text."""

import re
from pathlib import Path

import pytest
from people import Author, Colleague

# Compares each stub with its function.
COMPARE = """
import ast, importlib, inspect, pathlib
count = 0
for name in [package + end for package in ["unruly", "llm", "sampler", "inputs"] for end in ["", ".jax"]]:
    module = importlib.import_module(name)
    stubs = [own for own in ast.parse(pathlib.Path(module.__file__ + "i").read_text()).body if hasattr(own, "args")]
    assert {stub.name for stub in stubs} == set(module.__all__), name
    for stub in stubs:
        function, args = getattr(module, stub.name), stub.args
        assert ast.get_docstring(stub).startswith(inspect.getdoc(function).strip()), (name, stub.name)
        defaults = [None] * (len(args.args) - len(args.defaults)) + args.defaults + args.kw_defaults
        parameters = inspect.signature(function).parameters.values()
        for arg, default, own in zip(args.args + args.kwonlyargs, defaults, parameters, strict=True):
            assert (arg.arg, arg in args.kwonlyargs) == (own.name, own.kind == own.KEYWORD_ONLY), (name, stub.name)
            assert (default is None) == (own.default is own.empty), (name, stub.name, own)
            if default is not None and own.default is not ...:
                assert (value := ast.literal_eval(default)) is ... or value == own.default, (name, stub.name, own)
        count += 1
print(count)
"""

USES = """\
import llm
import numpy as np
import unruly

x = np.zeros((2, 2), np.float32)
y: np.ndarray[tuple[int, ...], np.dtype[np.float32]] = unruly.float(x, limit=2.0, mode='a"b', class_=[1, 2], out_=1)
query, key = llm.rotary_embedding([0], x, x)
llm.jax.dropout(x, 7, rate=0.5)
llm.library_path().upper()
llm.silu_and_mull(x)  # attr-defined
llm.jax.silu_and_mull(x)  # attr-defined
llm.tensorflow.silu_and_mull(x)  # attr-defined
llm.torch.silu_and_mull(x)  # attr-defined
llm.dropout(x, 7, rat=0.5)  # call-arg
llm.torch.dropout(x, 7, rat=0.5)  # call-arg
llm.torch.dropout(x)  # call-arg
llm.tensorflow.dropout(x, 7, rate="half")  # arg-type
llm.append_rows([1.0], x, [0])  # arg-type
unruly.import_(x, mode="ab")  # arg-type
llm.onnxruntime.regster  # attr-defined
"""


@pytest.fixture(scope="module")
def reader(tmp_path_factory, dist, example_llm, built_plugin):
    author = Author(tmp_path_factory.mktemp("author"), dist)
    author.shell(f"cc -shared -fPIC -I'{dist}/include' '{Path(__file__).parent}/unruly.c' -o libunruly.so")
    libraries = [
        ("unruly", "libunruly.so", "Import"),
        ("llm", example_llm, "SiluAndMul"),
        ("sampler", built_plugin("sampler"), "EchoInt"),
        ("inputs", built_plugin("inputs"), "Negate"),
    ]
    wheels = [author.package(library, "--name", name, "--", "--only", op) for name, library, op in libraries]
    return Colleague(tmp_path_factory.mktemp("reader"), *wheels)


def test_each_stub_has_the_signature_and_the_doc_string_of_its_function(reader):
    assert int(reader.run(COMPARE)) > 60


def test_names_and_doc_strings_stay_text(reader):
    program = """
import unruly
print(unruly.__version__, *dir(unruly))
print({getattr(own, name)([1.0]).item() for own in [unruly, unruly.jax] for name in unruly.jax.__all__})
print(*unruly.__doc__.split(), "raise SystemExit" in unruly.any.__doc__)
"""
    names = "_package any float import_ int library_path library_path_ str torch_ torch__"
    assert reader.run(program) == f'1.0.0rc1 {names}\n{{-1.0}}\nThe opdock plugin un"""ruly . True\n'


def test_mypy_finds_each_mistake_and_no_other(reader):
    (reader.folder / "uses.py").write_text(USES)
    # Named as files, the packages are checked too. Reading JAX would take a minute.
    skipped = "[mypy-jax.*,tensorflow.*,torch.*,onnxruntime.*,fsspec.*,opdock.*]"
    (reader.folder / "mypy.ini").write_text(
        f"[mypy]\n{skipped}\nfollow_imports = skip\nignore_missing_imports = true\n"
    )
    for name in ["unruly", "llm", "sampler", "inputs"]:
        (reader.folder / "stubs" / name).mkdir(parents=True)
        for file in (reader.packages / name).glob("*.py*"):
            (reader.folder / "stubs" / name / file.name).write_bytes(file.read_bytes())
    printed = reader.module("mypy", "--strict", "uses.py", "stubs", fails=True)
    found = re.findall(r"^(\S+):(\d+): error: .*\[([a-z-]+)\]$", printed, re.MULTILINE)
    lines = enumerate(USES.splitlines(), 1)
    assert found == [("uses.py", str(at), line.partition("# ")[2]) for at, line in lines if "#" in line], printed
