"""Names as fsspec passes them around, with nothing lost that the scheme needs."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from glob import has_magic
from typing import Any

from fsspec import AbstractFileSystem

WEB = ("http", "https")

_WEB_ADDRESS = re.compile("https?://", re.IGNORECASE)


class DirectoryName(str):
    """A name that was typed with a slash at its end, so that it never means a file.

    fsspec and its users count on stripped names having no such slash, so the type stands for it.
    """

    __slots__ = ()


def strip(scheme: str, path: str) -> str:
    """The path without its scheme. Stripping it again changes nothing."""
    if isinstance(path, DirectoryName):
        return path
    prefix = f"{scheme}://"
    name = path if path.startswith(prefix * 2) else path.removeprefix(prefix)
    bare = name.rstrip("/")
    return name if scheme in WEB or bare == name else bare and DirectoryName(bare)


def to_uri(scheme: str, name: str) -> str:
    """The URI of a stripped name. As in fsspec's own, either of the web's filesystems takes the other's addresses."""
    is_whole = name.startswith(f"{scheme}://") or (scheme in WEB and _WEB_ADDRESS.match(name))
    return ("" if is_whole else f"{scheme}://") + name + ("/" if isinstance(name, DirectoryName) else "")


def has_web_query(name: str) -> bool:
    """Whether a name holds a web address with a `?`, which is no wildcard."""
    return bool(_WEB_ADDRESS.search(name.partition("?")[0])) and "?" in name.rpartition("!")[0]


def listed(paths: Any) -> list[Any]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def join(directory: str, name: str) -> str:
    return f"{directory.removesuffix('/')}/{name}" if directory and name else name or directory


def ancestors(name: str) -> Iterator[str]:
    return (name[:end] for end, letter in enumerate(name) if letter == "/" and end)


def is_pattern(fs: AbstractFileSystem, name: str) -> bool:
    """A web address is none, and neither is the name of something that exists, such as `data[1].csv`."""
    if fs.protocol in WEB or not has_magic(name):
        return False
    with contextlib.suppress(PermissionError, ValueError):
        return not fs.exists(name)
    return True


def check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise ValueError("maxdepth must be at least 1")


def expand(fs: AbstractFileSystem, paths: Iterable[str], recursive: bool, maxdepth: int | None) -> list[str]:
    """What `expand_path` gives, on any filesystem: the names, what the patterns match, and perhaps all below them."""
    check_depth(maxdepth)
    found: set[str] = set()
    for name in map(fs._strip_protocol, paths):
        if is_pattern(fs, name):
            matches, depth = fs.glob(name, maxdepth=maxdepth), maxdepth and maxdepth - 1
        else:
            matches, depth = [name] if not recursive or fs.exists(name) else [], maxdepth
        found.update(matches)
        for match in matches if recursive and depth != 0 else []:
            found.update(fs.find(match, maxdepth=depth, withdirs=True))
    return sorted(found)
