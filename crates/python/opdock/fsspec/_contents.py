"""`cat`, `cat_ranges` and `pipe`: the contents of many files, which the host reads and writes at once."""

import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from opdock.errors import FailedPreconditionError

if TYPE_CHECKING:
    from opdock.fsspec._filesystem import FileSystem

_LARGEST_OFFSET = 2**63 - 1


def bounds(start: int | None, end: int | None) -> tuple[int, int | None]:
    """Those of a slice, which may lie beyond any file."""

    def limit(bound: int) -> int:
        return max(-_LARGEST_OFFSET, min(operator.index(bound), _LARGEST_OFFSET))

    return limit(start or 0), None if end is None else limit(end)


def read(
    fs: "FileSystem", ranges: Iterable[tuple[str, int | None, int | None]], raises: bool, options: dict[str, Any]
) -> list[bytes | Exception]:
    """The bytes of each range. Unless it `raises` at the first failure, an exception stands for each."""
    requests, refusals = [], {}
    for index, (path, start, end) in enumerate(ranges):
        try:
            fs._refuse_directory_name("read", path)
            requests.append((fs._uri(path), *bounds(start, end)))
        except FailedPreconditionError as refusal:
            if raises:
                raise
            refusals[index] = refusal
    results = iter(fs._for_call(options)._planner(options.get("batch_size"))._files.bulk.read(requests, raises))
    return [refusals.get(index) or next(results) for index in range(len(requests) + len(refusals))]


def write(fs: "FileSystem", contents: Mapping[str, Any], options: dict[str, Any]) -> None:
    for path in contents:
        fs._refuse_directory_name("open", path)
    fs._for_call(options)._planner(options.get("batch_size"))._files.bulk.write(
        [(fs._uri(path), as_bytes(value)) for path, value in contents.items()]
    )


def as_bytes(data: Any) -> bytes | memoryview:
    """Any buffer as contiguous bytes, without a copy if it is contiguous."""
    if isinstance(data, bytes):
        return data
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
