"""The exception for each status code. Each is an `opdock.Error`, and also the built-in exception that fits it."""

import errno


class Error(Exception):
    """A failure of the host or of a plugin. `code` is the name of its status code, such as "NOT_FOUND"."""

    code: str


class CancelledError(Error, RuntimeError):
    """The work was told to stop."""

    code = "CANCELLED"


class UnknownError(Error, OSError, RuntimeError):
    """No other code fits."""

    code = "UNKNOWN"


class InvalidArgumentError(Error, ValueError):
    """An input, an attr or a path is wrong in itself."""

    code = "INVALID_ARGUMENT"


class DeadlineExceededError(Error, TimeoutError):
    """The work took too long."""

    code = "DEADLINE_EXCEEDED"
    errno = errno.ETIMEDOUT


class NotFoundError(Error, FileNotFoundError):
    """A file, or something else that was named, does not exist."""

    code = "NOT_FOUND"
    errno = errno.ENOENT


class AlreadyExistsError(Error, FileExistsError):
    """The name of a file, an op or a scheme is taken."""

    code = "ALREADY_EXISTS"
    errno = errno.EEXIST


class PermissionDeniedError(Error, PermissionError):
    """The caller may not do this."""

    code = "PERMISSION_DENIED"
    errno = errno.EACCES


class ResourceExhaustedError(Error, OSError, MemoryError):
    """Memory or space has run out, or a limit has been reached."""

    code = "RESOURCE_EXHAUSTED"


class FailedPreconditionError(Error, OSError, RuntimeError):
    """Something is not in the state that the work needs, such as a directory in the place of a file."""

    code = "FAILED_PRECONDITION"


class AbortedError(Error, OSError, RuntimeError):
    """The work met a change that was made at the same time."""

    code = "ABORTED"


class OutOfRangeError(Error, IndexError):
    """An index or an offset lies past the end."""

    code = "OUT_OF_RANGE"


class UnimplementedError(Error, NotImplementedError):
    """No kernel takes these types, or the filesystem or the framework cannot do this."""

    code = "UNIMPLEMENTED"


class InternalError(Error, RuntimeError):
    """A plugin has panicked or broken a rule."""

    code = "INTERNAL"


class UnavailableError(Error, ConnectionError):
    """A service cannot be reached now."""

    code = "UNAVAILABLE"


class DataLossError(Error, OSError):
    """Data is damaged or cut short."""

    code = "DATA_LOSS"


class UnauthenticatedError(Error, PermissionError):
    """Credentials are missing or wrong."""

    code = "UNAUTHENTICATED"
    errno = errno.EACCES


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def _from_status(code: str, message: str) -> Error:
    return _BY_CODE.get(code, UnknownError)(message)


def _in_context(error: BaseException, context: str) -> BaseException:
    """Makes an exception say which argument it is about: in its message if that is all it has, or else in a note."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{context}: {error.args[0]}",)
    else:
        error.add_note(f"in {context}")
    return error
