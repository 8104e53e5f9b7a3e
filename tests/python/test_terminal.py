"""What `opdock fs` shows on a terminal, and what it keeps from a pipe."""

import os
import pty
import select
import signal
import subprocess
import termios
import time

import pytest

NAME = b"a\x1b]0;title\x07\nb\xc2\x9b\xff"
SHOWN = rb"a\u{1b}]0;title\u{7}\nb\u{9b}\xff"


class Terminal:
    """A run of the program whose standard output and standard error are a terminal, unless they are given."""

    def __init__(self, command, **options):
        self.screen, device = pty.openpty()
        termios.tcsetwinsize(device, (24, 100))
        streams = {"stdin": subprocess.DEVNULL, "stdout": device, "stderr": device}
        self.process = subprocess.Popen(command, env={"TERM": "xterm", "NO_COLOR": "1"}, **streams | options)
        os.close(device)
        self.shown = b""

    def read(self, until=None):
        """All that was shown by the time that `until` appears, or that the program ends."""
        deadline = time.monotonic() + 60
        while until is None or until not in self.shown:
            assert select.select([self.screen], [], [], max(0, deadline - time.monotonic()))[0], self.shown
            try:
                more = os.read(self.screen, 4096)
            except OSError:  # Linux reports the end of a terminal as an error.
                more = b""
            if not more:
                assert until is None, self.shown
                break
            self.shown += more
        return self.shown


@pytest.fixture
def terminal(dist, tmp_path):
    started = []

    def start(*args, **options):
        started.append(Terminal([dist / "bin" / "opdock", "fs", *args], cwd=tmp_path, **options))
        return started[-1]

    yield start
    for run in started:
        run.process.kill()
        run.process.communicate()
        os.close(run.screen)


@pytest.mark.parametrize("args", [["ls"], ["ls", "-l"], ["glob", "*"], ["stat", NAME], ["rmdir", NAME]])
def test_names_are_escaped_in_listings_and_errors(terminal, tmp_path, args):
    (tmp_path / os.fsdecode(NAME)).touch()
    shown = terminal(*args).read()
    assert SHOWN in shown
    assert shown.removesuffix(b"\r\n").decode("ascii").isprintable()


def test_names_are_escaped_in_warnings(terminal):
    assert rb"the scheme 'a\u{1b}[2J'" in terminal("ls", "--option", "a\x1b[2J.key=value").read()


def test_json_has_no_control_characters(terminal, tmp_path):
    (tmp_path / "a\x9b\x7f").touch()
    assert rb'"a\u009b\u007f"' in terminal("stat", "--json", "a\x9b\x7f").read()


def test_only_the_stream_that_is_a_terminal_is_escaped(terminal, tmp_path):
    (tmp_path / os.fsdecode(NAME)).touch()
    run = terminal("ls", NAME, "missing\x1b", stdout=subprocess.PIPE)
    assert rb"missing\u{1b}" in run.read()
    assert run.process.stdout.read() == NAME + b"\n"


def test_cat_leaves_contents_alone(terminal, tmp_path):
    (tmp_path / "f").write_bytes(b"\x1b[1m")
    assert terminal("cat", "f").read() == b"\x1b[1m"


def test_a_long_copy_shows_a_bar_after_a_delay_and_clears_it(terminal, tmp_path):
    os.mkfifo(tmp_path / "slow\x07")
    began = time.monotonic()
    run = terminal("cp", "slow\x07", "copy")
    with open(tmp_path / "slow\x07", "wb", buffering=0) as source:
        source.write(bytes(2048))
        run.read(until=rb"slow\u{7}")
        assert time.monotonic() - began >= 0.5
        run.read(until=b"2.00 KiB")
        source.write(bytes(2048))
        run.read(until=b"4.00 KiB")
    assert run.read().endswith(b"\x1b[2K")
    assert run.process.wait() == 0
    assert (tmp_path / "copy").read_bytes() == bytes(4096)


def test_a_long_copy_shows_no_bar_if_standard_error_is_a_pipe(terminal, tmp_path):
    os.mkfifo(tmp_path / "slow")
    run = terminal("cp", "slow", "copy", stderr=subprocess.PIPE)
    with open(tmp_path / "slow", "wb"):
        time.sleep(1)
    assert (run.read(), run.process.stderr.read(), run.process.wait()) == (b"", b"", 0)


def test_an_interrupted_put_leaves_the_old_contents(terminal, tmp_path):
    (tmp_path / "f").write_text("old")
    os.mkfifo(tmp_path / "input")
    # Opening for both never waits. The open end keeps the input from ending.
    with open(tmp_path / "input", "r+b", buffering=0) as source:
        run = terminal("put", "f", stdin=source, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        source.write(bytes(4 << 20))
        run.process.send_signal(signal.SIGINT)
        assert run.process.wait() == -signal.SIGINT
    assert (tmp_path / "f").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["f", "input"]
