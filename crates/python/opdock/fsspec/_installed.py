"""The filesystem that the entry point of a published plugin leads to."""

import importlib.metadata
import pkgutil
import runpy
import sys
from typing import Any

from opdock import _plugins
from opdock.fsspec._filesystem import filesystem_class


def installed_class(library: str, scheme: str) -> Any:
    """The plugin's class, unless a later fsspec than the wheel knew of, or another package, has that scheme."""
    # An entry point replaces a row of fsspec's table, so the table is read anew.
    own = runpy.run_path(str(sys.modules["fsspec.registry"].__file__))["known_implementations"].get(scheme)
    entries = importlib.metadata.entry_points(group="fsspec.specs", name=scheme)
    others = [entry.value for entry in entries if ".fsspec:_Scheme" not in entry.value]
    if others or own:
        return pkgutil.resolve_name(others[0] if others else own["class"])
    return filesystem_class(_plugins.load(library), scheme)
