"""Loads plugins into the one host of the process, and again in a process that unpickles something of theirs."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from opdock import _native, _schema
from opdock.errors import FailedPreconditionError, InvalidArgumentError

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Settings = tuple[int | None, dict[str, dict[str, str]]]

_MAX_THREADS = 1024
_DEFAULT_TIMEOUT = 60.0

_settings: Settings | None = None
# Those of the process that started this one, which hold unless this one configures itself first.
_inherited: Settings | None = None


class Plugin:
    """A plugin in the host. There is one object for each, so it can be a key. The standard ops have no path."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.name: str = fields["name"]
        self.path: str | None = fields["path"]
        self.namespace: str | None = fields["namespace"]
        # None unless it is isolated, and 0 if it may then take for ever.
        self.timeout: float | None = fields["timeout"]
        self.schemes: tuple[str, ...] = tuple(fields["schemes"])
        ops = (_schema.find(name) for name in fields["ops"])
        self.ops = tuple(op for op in ops if op.plugin == self.name)
        self.functions = dict(zip(_native.function_names([op.bare_name for op in self.ops]), self.ops, strict=True))
        self._real_path = self.path and os.path.realpath(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle may end up in a published model, and options hold secrets.
        return _restore, (self._location(), self.timeout, _settings and (_settings[0], {}), self.namespace)

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        return _restore, (self._location(), self.timeout, _settings, self.namespace)

    def _location(self) -> "str | _Installed | None":
        locate = _locators.get(self._real_path or "")
        return self.path if locate is None else _Installed(locate)


class _Installed:
    """The path of a library that came with a package. Unpickling imports that package, and asks it for the path."""

    def __init__(self, locate: Callable[[], str]) -> None:
        self._locate = locate

    def __reduce__(self) -> tuple[Any, ...]:
        return self._locate, ()


class _Inheritance:
    """Hands the settings to a process that `multiprocessing` spawns, when that unpickles its own description."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (_settings or _inherited,)


_plugins: dict[tuple[str | None, str | None], Plugin] = {}
_locators: dict[str, Callable[[], str]] = {}


def add_locator(locate: Callable[[], str]) -> None:
    """Makes pickles name this function of a package in place of the path that it gives."""
    _locators[os.path.realpath(locate())] = locate


def load(path: PathLike, isolate: bool = False, timeout: float | None = None, namespace: str | None = None) -> Plugin:
    """Loads a shared library, unless it has been loaded into that namespace before, by whichever path."""
    if timeout is not None and not isolate:
        raise InvalidArgumentError("a timeout needs isolate=True")
    _start(_inherited)
    timeout = _DEFAULT_TIMEOUT if isolate and timeout is None else timeout
    return _remember(_native.load(os.fsdecode(path), timeout, namespace))


def load_folder(path: PathLike) -> list[Plugin]:
    """Loads the libraries in and below a folder as the command line does, and gives the plugins that are new."""
    _start(_inherited)
    return [_remember(fields) for fields in _native.load_folder(os.fsdecode(path))]


def cloud_plugin() -> str:
    """The path of the plugin with `s3://`, `gs://`, `az://` and `http(s)://`, which comes with the package."""
    name = {"darwin": "libopdock_cloud.dylib", "win32": "opdock_cloud.dll"}.get(sys.platform, "libopdock_cloud.so")
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib", name)


add_locator(cloud_plugin)


def standard() -> Plugin:
    """The plugin that is built in."""
    _start(_inherited)
    return _remember(_native.standard_ops())


def loaded() -> list[Plugin]:
    return list(_plugins.values())


def _remember(fields: dict[str, Any]) -> Plugin:
    key = fields["path"], fields["namespace"]
    return _plugins.get(key) or _plugins.setdefault(key, Plugin(fields))


def _restore(
    path: str | None, timeout: float | None, settings: Settings | None, namespace: str | None = None
) -> Plugin:
    _start(_inherited or settings)
    return standard() if path is None else load(path, timeout is not None, timeout, namespace)


def _inherit(settings: Settings) -> _Inheritance:
    global _inherited
    _inherited = settings
    return _Inheritance()


def _start(settings: Settings | None) -> None:
    global _settings
    if settings is None or _settings is not None or not _native.configure(*settings):
        return
    _settings = settings
    import multiprocessing
    from multiprocessing.reduction import ForkingPickler

    # Each child gets a copy of `_config`, whichever library starts it and whatever pickles its work. A worker that is
    # running already gets the settings with its work.
    multiprocessing.current_process()._config["opdock"] = _Inheritance()  # type: ignore[attr-defined]
    ForkingPickler.register(Plugin, Plugin._reduce_for_worker)


def option_texts(options: Mapping[str, object]) -> dict[str, str]:
    """The options of a scheme in the form that a config file gives them."""
    for key, value in options.items():
        if not isinstance(value, str | int | float | os.PathLike):
            raise TypeError(f"the option '{key}' has to be a string, a number or a bool, but is {type(value).__name__}")
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in options.items()}


def configured_options(scheme: str) -> dict[str, str]:
    """The options that the host gives a scheme."""
    return _settings[1].get(scheme, {}) if _settings else {}


def configure(*, threads: int | None = None, options: Mapping[str, Mapping[str, object]] | None = None) -> None:
    """Sets up the host of this process. It has to come before anything is loaded.

    `threads` is the most that one call uses, by default one per core. `options` has the options of each scheme, such as
    `{"s3": {"region": "eu-west-1"}}`. Worker processes take these settings over, unless their host has started
    already. The options are in no pickle that is made for anything else.
    """
    if threads is not None and not 1 <= threads <= _MAX_THREADS:
        raise InvalidArgumentError(f"threads has to be from 1 to {_MAX_THREADS}, but is {threads}")
    for scheme, own in (options or {}).items():
        if not isinstance(own, Mapping):
            raise TypeError(f"the option '{scheme}' has no scheme; write options={{SCHEME: {{KEY: VALUE}}}}")
    settings = threads, {scheme.lower(): option_texts(own) for scheme, own in (options or {}).items()}
    _start(settings)
    if _settings != settings:
        raise FailedPreconditionError("the host has started already; call opdock.configure before anything is loaded")
