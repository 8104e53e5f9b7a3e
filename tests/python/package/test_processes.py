"""What takes a process of its own: imports, settings, workers, the command, and plugins that change the host."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import opdock

ROOT = Path(__file__).resolve().parents[3]
COMMAND = [sys.executable, "-m", "opdock"]


@pytest.fixture
def run(tmp_path):
    """Runs a program, which has to exit cleanly and quietly. Its arguments are in `args`."""

    def run(source, *args):
        (tmp_path / "main.py").write_text(f"import sys\nimport opdock\nargs = sys.argv[1:]\n{textwrap.dedent(source)}")
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "main.py", *args]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert (result.returncode, result.stderr) == (0, "")

    return run


def compile_plugin(compiler, source, folder, *flags):
    library = folder / "libplugin.so"
    source = ROOT / "tests/plugins/c" / source
    subprocess.check_call([compiler, "-shared", "-fPIC", f"-I{ROOT}/include", *flags, source, "-o", library])
    return library


def test_nothing_is_imported_before_it_is_needed(run, example_kernels):
    source = """
        import opdock.__main__
        assert "numpy" not in sys.modules
        opdock.load(args[0]).affine([1.0])
        assert not {"fsspec", "jax", "ml_dtypes", "onnxruntime", "tensorflow", "torch"} & set(sys.modules)
    """
    run(source, example_kernels)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ops_and_files_work_in_workers(run, example_kernels, example_sqlar, built_plugin, method):
    source = """
        import multiprocessing
        import fsspec
        import numpy as np

        def work(rms_norm, threads, fs, file):
            fs.pipe("a.db!/from-worker", b"w")
            return rms_norm(np.ones((512, 512)), np.ones(512), epsilon=0).sum(), threads([]), file.read()

        if __name__ == "__main__":
            opdock.configure(threads=3)
            opdock.fsspec.register(args[1])
            fs = fsspec.filesystem("sqlar")
            fs.pipe("a.db!/f", b"abc")
            job = opdock.load(args[0]).rms_norm, opdock.load(args[2]).threads, fs, fs.open("a.db!/f")
            assert work(*job) == (512 * 512, 3, b"abc")
            job[-1].seek(1)
            fs.rm("a.db!/from-worker")
            with multiprocessing.get_context(args[3]).Pool(1) as pool:
                assert pool.apply(work, job) == (512 * 512, 3, b"bc")
            assert fs.cat("a.db!/from-worker") == b"w"
    """
    run(source, example_kernels, example_sqlar, built_plugin("portable"), method)


def test_a_forked_child_reads_on_in_an_open_file_and_leaves_a_writer_alone(run, example_sqlar):
    source = """
        import os
        import fsspec

        opdock.fsspec.register(args[0])
        fs = fsspec.filesystem("sqlar")
        fs.pipe("a.db!/f", b"abc")
        reader, writer = fs.open("a.db!/f", block_size=1), fs.open("a.db!/g", "w")
        reader.read(1)
        writer.write("once")
        if os.fork() == 0:
            assert reader.read() == b"bc"
            try:
                writer.buffer.write(b"no")
            except OSError as error:
                sys.exit("forked" not in str(error))
            sys.exit(1)
        assert os.wait()[1] == 0
        assert not fs.exists("a.db!/g")
        writer.close()
        assert fs.cat("a.db!/g") == b"once"
    """
    run(source, example_sqlar)


def test_settings_come_too_late_after_a_load(run, example_kernels):
    source = """
        import pytest

        opdock.load(args[0])
        with pytest.raises(RuntimeError, match="before anything is loaded"):
            opdock.configure(threads=1)
    """
    run(source, example_kernels)


def test_a_plugins_kernel_takes_over_a_standard_op_that_has_run(run, built_plugin):
    source = """
        mat_mul = opdock.standard_ops().mat_mul
        import numpy as np
        x = np.full((1, 1), 3, np.float32)
        assert mat_mul(x, x) == 9
        opdock.load(args[0])
        assert mat_mul(x, x) == 42
    """
    run(source, built_plugin("own_mat_mul"))


def test_a_standard_op_says_so_when_a_plugin_has_taken_its_name(run, tmp_path):
    source = """
        relu = opdock.standard_ops().relu
        assert relu(-1.0) == 0
        assert opdock.load(args[0]).relu is not relu
        try:
            relu(-1.0)
        except opdock.errors.FailedPreconditionError as error:
            sys.exit("plugin 'Rival' has taken the place of the standard op Relu" not in str(error))
        sys.exit("it ran")
    """
    run(source, compile_plugin("cc", "claims.c", tmp_path, '-DNAME="Rival"', '-DOP="Relu"'))


def test_an_isolated_plugin_crashes_or_hangs_alone_and_stays_isolated_in_a_worker(run, example_sqlar, tmp_path):
    source = """
        import multiprocessing
        import os
        import fsspec

        def survives(fail, fs):
            try:
                fail(how="segfault")
            except opdock.errors.InternalError as error:
                with open("/proc/self/maps") as maps:
                    is_apart = fs.cat("a.db!/f") == b"f" and "sqlar" not in maps.read()
                return "SIGSEGV" in str(error) and fail() != os.getpid() and is_apart

        if __name__ == "__main__":
            os.environ["PATH"] = ""
            fail = opdock.load(args[0], isolate=True, timeout=0).fail
            opdock.fsspec.register(args[1], isolate=True)
            fs = fsspec.filesystem("sqlar")
            fs.pipe("a.db!/f", b"f")
            assert survives(fail, fs)
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply(survives, (fail, fs))
    """
    hang = """
        import os
        os.environ["CRASHY"] = "init:hang"
        try:
            opdock.load(args[0], isolate=True, timeout=0.2)
        except TimeoutError:
            sys.exit()
        sys.exit("it loaded")
    """
    crashy = compile_plugin("c++", "crashy.cc", tmp_path)
    run(source, crashy, example_sqlar)
    run(hang, crashy)
    command = subprocess.run(
        [*COMMAND, "--isolate", "--plugin", crashy, "run", "Fail", "--attr", "how=abort"], stderr=subprocess.PIPE
    )
    assert (command.returncode, b"SIGABRT" in command.stderr) == (1, True)


def test_isolation_cannot_be_added_later_and_a_timeout_needs_it(examples, example_kernels):
    with pytest.raises(RuntimeError, match="already loaded without isolation"):
        opdock.load(example_kernels, isolate=True)
    with pytest.raises(ValueError, match="a timeout needs isolate=True"):
        opdock.load(example_kernels, timeout=1)


def test_the_process_exits_while_a_daemon_thread_is_in_a_call(run, built_plugin):
    source = """
        import threading
        import numpy as np

        def work(ops=opdock.load(args[0]), x=np.ones(100_000, np.float32)):
            while True:
                ops.floor32(x)
                started.set()

        started = threading.Event()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    run(source, built_plugin("portable"))


def test_the_command_runs_ops_and_gives_exit_statuses(example_kernels):
    def command(*args):
        return subprocess.run([*COMMAND, "--plugin", example_kernels, *args], capture_output=True, text=True)

    assert command("run", "Affine", "[1]", "--attr", "scale=2").stdout == "y: float[1]\n[2.0]\n"
    assert (command("run", "Absent").returncode, command("absent").returncode) == (1, 2)


def test_the_command_stops_at_ctrl_c_and_at_a_closed_pipe(built_plugin):
    spin = [*COMMAND, "--plugin", built_plugin("sampler"), "run", "Spin"]
    # A shell starts a job in the background with the signal ignored.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(spin, stderr=subprocess.PIPE, preexec_fn=heed) as process:
        assert b"spinning" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (-signal.SIGINT, b"")
    with subprocess.Popen(
        [*COMMAND, "fs", "cat", "/dev/zero"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_the_command_starts_its_children_without_the_path(example_c, tmp_path):
    (tmp_path / "opdock.py").write_text("raise SystemExit('a module from the working directory')")
    command = [sys.executable, "-P", "-m", "opdock", "check", example_c, "--only", "HardSwish"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith(" passed\n")
