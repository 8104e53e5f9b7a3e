"""The `opdock` command."""

import signal
import sys

from opdock import _native


def main() -> int:
    # Python's own handler only sets a flag, which native code never looks at. SIGPIPE stays ignored, as in any Rust
    # program, and the command ends quietly when a write fails.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["opdock", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
