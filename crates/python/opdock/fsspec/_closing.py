"""Why a file is being closed.

Text wrappers, compressors, `fsspec.open` and pandas all close the file under them in the same way whether or not the
write has failed. Only the interpreter's state tells the two apart.
"""

import dis
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_failure(error: BaseException | None) -> bool:
    return error is not None and not (isinstance(error, SystemExit) and error.code in (0, None))


def passing_exception() -> BaseException | None:
    """The exception on whose way out this runs, in an `__exit__` or a `finally`. One that is caught does not count."""
    error = sys.exception()
    if error is None or not is_failure(error):
        return None
    running, trace = set(_stack(sys._getframe(1))), error.__traceback__
    while trace is not None and trace.tb_frame not in running:
        trace = trace.tb_next
    # Without a frame, it is compiled code that cleans up.
    is_caught = trace is not None and _is_in_except_clause(trace.tb_frame.f_code, trace.tb_frame.f_lasti)
    return None if is_caught else error


def _is_in_except_clause(code: CodeType, offset: int) -> bool:
    """Whether the innermost handler around an instruction is an `except`, and neither a `finally` nor a `with`.

    Each handler starts with `PUSH_EXC_INFO`, and all of it has one entry in the exception table to clean up after it.
    """
    bytecode = dis.Bytecode(code)
    names = {instruction.offset: instruction.opname for instruction in bytecode}
    entries = bytecode.exception_entries  # type: ignore[attr-defined]

    def guard(at: int | None) -> int | None:
        return next((entry.target for entry in entries if at is not None and entry.start <= at < entry.end), None)

    starts = {guard(at): names.get(at + 2) for at, name in names.items() if name == "PUSH_EXC_INFO"}
    matches = {guard(at) for at, name in names.items() if name in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")}
    target = guard(offset)
    while target is not None and target not in starts:
        # The body of a `try` or a `with` leads to its own handler, which is not running.
        target = guard(guard(target) if names[target] == "PUSH_EXC_INFO" else target)
    # A bare `except` drops the exception first.
    return target is None or target in matches or starts[target] == "POP_TOP"


def is_upload_of_a_failed_block() -> bool:
    """Whether one of fsspec's caches is uploading what a `with` block wrote before it raised."""
    is_commit = False
    for frame in _stack(sys._getframe(2)):
        name = frame.f_code.co_name
        if not frame.f_globals.get("__name__", "").startswith("fsspec.") and name not in ("close", "__exit__"):
            is_failing = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "WITH_EXCEPT_START"
            return is_commit and is_failing and is_failure(sys.exception())
        is_commit |= name in ("commit", "commit_many")
    return False


def is_wrapper_closing(caller: FrameType) -> bool:
    """Whether a write is the end of a stream: it comes from the `close` of a wrapper that its user has called."""
    above = caller.f_back
    closing = caller if caller.f_code.co_name == "close" else above
    if closing is None or closing.f_code.co_name != "close":
        return False
    # `io.IOBase` marks an object that it closes only because nothing refers to it.
    is_dropped = getattr(closing.f_locals.get("self"), "_finalizing", False)
    return not is_dropped and all(frame.f_code.co_name != "__del__" for frame in itertools.islice(_stack(closing), 3))
