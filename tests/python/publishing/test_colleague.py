"""What someone can do who has installed a plugin's wheel, and has never seen its project."""

import os
import shutil

import manual
from people import Colleague, edit, read


def test_the_manual_says_what_users_get(colleague, dist, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(colleague.packages), prepend=os.pathsep)
    manual.run("docs/publishing.md", dist, tmp_path)


def test_importing_loads_neither_the_plugin_nor_a_framework(colleague):
    program = """
import sys, fastact, opdock
print(dir(fastact), fastact.__version__, hasattr(fastact, "fsspec"))
print({"jax", "tensorflow", "onnxruntime", "fsspec"} & set(sys.modules))
opdock.configure(threads=1)
from shrink import *
print(shrink([-4.0, 2.0]), fastact.leaky is opdock.load(fastact.library_path()).leaky)
"""
    assert colleague.run(program) == "['leaky', 'library_path'] 0.1.0 False\nset()\n[-1.  2.] True\n"
    assert "Did you mean: 'leaky'" in colleague.run("import fastact; fastact.leeky", fails=True)


def test_the_command_line_runs_the_installed_library(colleague, opdock):
    library = colleague.run("import shrink; print(shrink.library_path())").strip()
    assert opdock("--plugin", library, "run", "Shrink", "[-4, 2]").stdout == "y: float[2]\n[-1.0, 2.0]\n"


def test_onnx_runtime_runs_the_ops_of_two_packages(colleague):
    program = """
import fastact, shrink, numpy as np, onnx.parser, onnxruntime
model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 18, "leaky": 1, "shrink": 1]>
    both (float[2] x) => (float[2] z) { y = leaky.Leaky<alpha = 0.5>(x)  z = shrink.Shrink(y) }''')
options = onnxruntime.SessionOptions()
fastact.onnxruntime.register(options)
shrink.onnxruntime.register(options)
print(*onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": np.float32([-16, 2])}))
"""
    assert colleague.run(program) == "[-2.  2.]\n"


def test_what_is_saved_on_one_machine_runs_on_another(colleague, other_machine):
    colleague.run("""
import os, pickle, fastact, shrink, fsspec, jax, jax.export, opdock, tensorflow as tf
os.mkdir("saved")
functions = [fastact.leaky, fastact.jax.leaky, shrink.tensorflow.shrink, opdock.load(shrink.library_path()).shrink]
with open("saved/model.pickle", "wb") as file:
    pickle.dump((functions, fsspec.filesystem("my-vault")), file)

module = tf.Module()
module.act = tf.function(fastact.tensorflow.leaky, input_signature=[tf.TensorSpec([2])])
tf.saved_model.save(module, "saved/tensorflow")

unchecked = [jax.export.DisabledSafetyCheck.custom_call("opdock")]
exported = jax.export.export(jax.jit(fastact.jax.leaky), disabled_checks=unchecked)(jax.numpy.ones(2))
with open("saved/jax", "wb") as file:
    file.write(exported.serialize())
""")
    saved = shutil.move(colleague.folder / "saved", other_machine.folder / "saved")
    library = bytes(colleague.packages / "fastact")
    assert not any(library in file.read_bytes() for file in saved.rglob("*") if file.is_file())
    program = """
import pickle, sys, numpy as np
x = np.float32([-4, 2])
functions, vault = pickle.load(open("saved/model.pickle", "rb"))
for function in functions:
    print(np.asarray(function(x)))
vault.pipe("note", b"kept")
print(vault.cat("note"), sys.modules["fastact"].library_path().startswith(sys.prefix))

import fastact.jax, fastact.tensorflow, shelf.tensorflow, jax.export, tensorflow as tf
print(jax.export.deserialize(bytearray(open("saved/jax", "rb").read())).call(x))
print(tf.saved_model.load("saved/tensorflow").act(x).numpy())
tf.io.write_file("shelf://note", "written")
print(tf.io.gfile.GFile("shelf://note").read())
"""
    assert other_machine.run(program) == "[-1.  2.]\n" * 4 + "b'kept' True\n" + "[-1.  2.]\n" * 2 + "written\n"


def test_a_pickle_says_which_package_is_missing(colleague, tmp_path):
    pickled = colleague.run("import fastact, pickle; print(pickle.dumps(fastact.leaky))")
    assert "No module named 'fastact'" in Colleague(tmp_path).run(f"import pickle; pickle.loads({pickled})", fails=True)


def test_the_cloud_plugin_pickles_without_its_path_too(colleague):
    program = """
import os, pickle, opdock
ops = opdock.load(opdock.cloud_plugin())
print(os.path.dirname(opdock.__file__).encode() in pickle.dumps(ops), pickle.loads(pickle.dumps(ops)) is ops)
"""
    assert colleague.run(program) == "False True\n"


def test_a_new_scheme_needs_no_import(colleague):
    program = """
import pandas as pd
for uri in ["shelf://t.parquet", "my-vault://t.parquet"]:
    pd.DataFrame({"n": [1, 2]}).to_parquet(uri)
    print(pd.read_parquet(uri).n.sum())
"""
    assert colleague.run(program) == "3\n3\n"


def test_a_scheme_that_is_taken_changes_hands_only_on_request(author, tmp_path):
    import fsspec

    theirs = [scheme for scheme in fsspec.available_protocols() if "_" not in scheme and scheme != "file"]
    project = author.new("rival", kind="filesystem")
    added = "".join(f'opdock_add_scheme(registrar, "{own}", store_create, NULL);' for own in [*theirs, "later"])
    edit(project / "plugin.c", "return opdock_add_scheme(", f"{added} return opdock_add_scheme(")
    wheel = author.package(project, "--native")
    assert [line.split()[0] for line in read(wheel, "entry_points.txt").decode().splitlines()[1:]] == ["later", "rival"]

    colleague = Colleague(tmp_path / "colleague", wheel)
    # A later fsspec has a scheme that the wheel took for new, and another package has the other one.
    shutil.copytree(fsspec.__path__[0], colleague.packages / "fsspec")
    with open(colleague.packages / "fsspec/registry.py", "a") as registry:
        registry.write('known_implementations["later"] = known_implementations["data"]\n')
    (other := tmp_path / "last/other-1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: other\nVersion: 1\n")
    (other / "entry_points.txt").write_text("[fsspec.specs]\nrival = fsspec.implementations.local.LocalFileSystem\n")
    (colleague.packages / "z.pth").write_text(str(other.parent))
    program = """
import fsspec, rival.fsspec
homes = lambda: print(*(fsspec.get_filesystem_class(own).__module__ for own in ["memory", "later", "rival"]))
homes()
rival.fsspec.register(["memory"])
homes()
rival.fsspec.register()
homes()
"""
    printed = colleague.run(program).replace("fsspec.implementations.", "").replace("opdock.fsspec", "ours")
    assert printed == "memory data local\nours data local\nours ours ours\n"
