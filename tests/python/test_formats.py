"""Files of the real NumPy and safetensors go through the command line, and come back the same."""

import io
import pickle
import resource
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
NUMBERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
SHAPES = [(), (0,), (5,), (2, 0, 3), (2, 3, 4)]


@pytest.fixture(scope="session")
def passthrough(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugin") / "libpassthrough.so"
    source = ROOT / "tests/plugins/c/passthrough.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", ROOT / "include", source, "-o", library], check=True)
    return library


@pytest.fixture
def copy(opdock, passthrough, tmp_path, monkeypatch):
    """Reads a tensor and writes it again, in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(source, target, *flags, **options):
        return opdock("--plugin", passthrough, "run", "Passthrough", source, "--output", target, *flags, **options)

    return run


def sample(dtype, shape):
    values = np.random.default_rng(1).uniform(0, 100, (2, *shape))
    kind = np.dtype(dtype).kind
    chosen = values[0] > 50 if kind == "b" else values[0] + 1j * values[1] if kind == "c" else values[0]
    return np.asarray(chosen).astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected.astype(expected.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("dtype", NUMBERS)
def test_npy_of_any_type_order_and_endianness_reads_right(copy, dtype, endian, order):
    for shape in SHAPES:
        array = np.array(sample(endian + dtype, shape), order=order)
        np.save("in.npy", array)
        copy("in.npy", "out.npy")
        assert_same(np.load("out.npy"), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_header_version_reads(copy, version):
    array = sample("f4", (3, 2))
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, array, version=version)
    copy("in.npy", "out.npy")
    assert_same(np.load("out.npy"), array)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["S9", "<U7", ">U7"])
def test_strings_come_back_as_utf8_bytes(copy, dtype, order):
    words = np.array([["a", "", "naïve"], ["in\0side", "日本", "🦀"]])
    encoded = np.char.encode(words, "utf-8")
    np.save("in.npy", np.array(encoded if dtype == "S9" else words, dtype=dtype, order=order))
    copy("in.npy", "out.npy")
    assert np.load("out.npy").tolist() == encoded.tolist()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_members_read_and_a_new_one_joins_the_others(copy, save):
    arrays = {
        "a/b": sample(">f8", (4, 3)).T,
        "größe": sample("i2", (40_000,)),
        "dates": np.arange(3).astype("datetime64[D]"),
    }
    save("in.npz", **arrays)
    copy("in.npz#a/b", "in.npz#copy")
    copy("in.npz#größe", "in.npz#a/b")
    with zipfile.ZipFile("in.npz") as archive:
        assert archive.testzip() is None
    with np.load("in.npz") as result:
        assert sorted(result.files) == ["a/b", "copy", "dates", "größe"]
        assert_same(result["copy"], arrays["a/b"])
        assert_same(result["a/b"], arrays["größe"])
        assert_same(result["größe"], arrays["größe"])
        assert_same(result["dates"], arrays["dates"])


def test_zip64_archives_read(copy, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    np.savez("in.npz", first=sample("f4", (9,)), second=sample("u2", (7,)))
    assert b"PK\x06\x06" in Path("in.npz").read_bytes()
    copy("in.npz#second", "in.npz#third")
    assert_same(np.load("in.npz")["third"], sample("u2", (7,)))
    assert_same(np.load("in.npz")["first"], sample("f4", (9,)))


@pytest.mark.parametrize("dtype", [*NUMBERS[:-1], ml_dtypes.bfloat16])
def test_safetensors_of_any_type_read_and_write(copy, dtype):
    arrays = {f"rank {len(shape)} of {np.prod(shape)}": sample(dtype, shape) for shape in SHAPES}
    save_file(arrays, "in.safetensors")
    for name in arrays:
        copy(f"in.safetensors#{name}", f"out.safetensors#{name}")
    result = load_file("out.safetensors")
    assert result.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(result[name], array, strict=True)


def test_writing_into_safetensors_keeps_metadata_and_unreadable_types(copy):
    small = sample(ml_dtypes.float8_e8m0fnu, (3,))
    save_file({"small": small, "w": sample("f8", (2,))}, "model.safetensors", metadata={"format": "pt"})
    copy("[1.5,2.5]", "model.safetensors#bias")
    with safetensors.safe_open("model.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt"}
        assert file.get_tensor("bias").tolist() == [1.5, 2.5]
        assert_same(file.get_tensor("w"), sample("f8", (2,)))
    kept = dict(safetensors.deserialize(Path("model.safetensors").read_bytes()))["small"]
    assert (kept["dtype"], bytes(kept["data"])) == ("F8_E8M0", small.tobytes())


@pytest.mark.parametrize(("dtype", "name"), [(ml_dtypes.float8_e4m3fn, "F8_E4M3"), (ml_dtypes.float8_e5m2, "F8_E5M2")])
def test_8_bit_floats_pass_through_safetensors(copy, dtype, name):
    array = np.arange(256, dtype=np.uint8).view(dtype)
    save_file({"x": array}, "in.safetensors")
    np.save("in.npy", array)
    # NumPy's header names only one of the two.
    for source in ["in.safetensors", "in.npy"][: 1 + (name == "F8_E5M2")]:
        copy(source, "out.safetensors#x")
        ((_, written),) = safetensors.deserialize(Path("out.safetensors").read_bytes())
        assert (written["dtype"], bytes(written["data"])) == (name, array.tobytes())


@pytest.mark.parametrize("name", ["t.npy", "t.npz#x", "t.safetensors#x"])
def test_every_format_works_inside_a_plugin_filesystem(copy, example_sqlar, tmp_path, name):
    array, uri = sample("f4", (300, 200)), f"sqlar://{tmp_path}/store.db!/tensors/{name}"
    np.save("in.npy", array)
    for source, target in [("[1]", uri), ("in.npy", uri), (uri, "out.npy")]:
        copy(source, target, "--plugin", example_sqlar)
    assert_same(np.load("out.npy"), array)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}, None]), "pickled"),
        (np.zeros(2, dtype=[("a", "f4"), ("b", "i2")]), "structured"),
        (np.zeros(2, dtype="datetime64[s]"), "dates"),
        (np.zeros(2, dtype=ml_dtypes.bfloat16), "bfloat16"),
        (np.array(["\ud800"]), "no character"),
    ],
)
def test_an_unsupported_array_is_named_with_its_cause(copy, array, cause):
    np.save("in.npy", array)
    result = copy("in.npy", "out.npy", check=False)
    assert (result.returncode, "in.npy" in result.stderr, cause in result.stderr) == (1, True, True), result.stderr


def test_a_pickle_is_refused(copy):
    Path("in.npy").write_bytes(pickle.dumps(np.zeros(3)))
    assert "pickled" in copy("in.npy", "out.npy", check=False).stderr


def header(count):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "|u1", "fortran_order": False, "shape": (count,)})
    return buffer.getvalue()


def write_member_that_claims(count):
    with zipfile.ZipFile("in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header(count) + bytes(1000))
    true_size, claimed_size = (struct.pack("<I", len(header(count)) + size) for size in (1000, count))
    Path("in.npz").write_bytes(Path("in.npz").read_bytes().replace(true_size, claimed_size))


@pytest.mark.parametrize(("count", "cause"), [(1_000_000_000, "DATA_LOSS"), (4_000_000_000, "zip bomb")])
def test_a_lying_member_fails_within_a_small_address_space(copy, count, cause):
    write_member_that_claims(count)
    limit = f"import os, resource, sys; resource.setrlimit({resource.RLIMIT_AS}, (200 << 20, 200 << 20));"
    under = [sys.executable, "-c", limit + "os.execv(sys.argv[1], sys.argv[1:])"]
    result = copy("in.npz", "out.npy", check=False, under=under)
    assert (result.returncode, "in.npz" in result.stderr, cause in result.stderr) == (1, True, True), result.stderr
