"""`find` and `walk`, for which the host lists many directories at once."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fsspec import AbstractFileSystem

from opdock.fsspec._names import check_depth, join

if TYPE_CHECKING:
    from opdock.fsspec._filesystem import FileSystem, Info

# How many directories of a distant filesystem are listed ahead.
_AHEAD = 256


def _listed_ahead(fs: "FileSystem", directories: list[str]) -> Iterator[tuple["FileSystem", str]]:
    """Each directory, with a filesystem that has its listing at hand."""
    for start in range(0, len(directories), _AHEAD):
        planner, window = fs if fs._is_planner else fs._planner(), directories[start : start + _AHEAD]
        planner._files.bulk.look_into([fs._uri(name) for name in window])
        yield from ((planner, name) for name in window)


def below(fs: "FileSystem", root: str, maxdepth: int | None, sizes: bool) -> list["Info"]:
    """What lies below a directory. Links are not entered."""
    found = level = list(fs._entries(root, recursive=maxdepth is None, sizes=sizes))
    for _ in range(1, maxdepth or 0):
        directories = [info["name"] for info in level if info["type"] == "directory" and not info["islink"]]
        if not directories:
            break
        listings = (own._entries(name, recursive=False, sizes=sizes) for own, name in _listed_ahead(fs, directories))
        level = [info for listing in listings for info in listing]
        found += level
    return found


def walk(fs: "FileSystem", root: str, maxdepth: int | None, topdown: bool, **options: Any) -> Iterator[Any]:
    """A directory is listed only after its parent has been given, so the caller can still leave it out."""

    def descend(lister: "FileSystem", path: str, depth: int | None) -> Iterator[Any]:
        for step in AbstractFileSystem.walk(lister, path, maxdepth=1, **options):
            here, directories, _ = step
            if topdown:
                yield step
            for own, name in _listed_ahead(fs, [join(here, name) for name in directories] if depth != 1 else []):
                yield from descend(own, name, depth and depth - 1)
            if not topdown:
                yield step

    check_depth(maxdepth)
    return descend(fs, root, maxdepth)
