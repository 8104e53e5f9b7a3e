"""What the packages that `opdock package` writes run on. It is for their modules alone, which every release serves."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from opdock import _plugins

__all__ = ["Package"]

_SUBMODULES = ("fsspec", "jax", "onnxruntime", "tensorflow", "torch")


class Package:
    """Gives a package its functions of NumPy arrays, and loads the plugin when the first is used.

    `library_path` is the package's function of that name. `functions` has the op of each function, without a namespace.
    """

    def __init__(self, library_path: Callable[[], str], functions: Mapping[str, str]) -> None:
        self._name, self._library_path, self._functions = library_path.__module__, library_path, functions
        _plugins.add_locator(library_path)
        names = [*functions, "library_path"]
        # Without the submodules, since a tool that looks at each name would import every framework.
        vars(sys.modules[self._name]).update(__all__=names, __dir__=names.copy, __getattr__=self._find)

    def define(self, module: str) -> None:
        """Fills the submodule that is named after a framework, and registers the ops there, as saved models need."""
        framework = module.rpartition(".")[2]
        bridge, path = importlib.import_module(f"opdock.{framework}"), self._library_path()
        if framework == "tensorflow":
            taken = sys.modules["tensorflow"].io.gfile.get_registered_schemes()
            ops = bridge.load(path, schemes=[own for own in _plugins.load(path).schemes if own not in taken])
        else:
            ops = bridge.load(path)
        vars(sys.modules[module]).update(self._functions_in(ops), __all__=list(self._functions))

    def define_filesystems(self, module: str, schemes: Mapping[str, str]) -> None:
        """Gives a submodule the classes that the package's entry points name. `schemes` has the scheme of each."""

        def find(name: str) -> Any:
            if name not in schemes:
                raise AttributeError(f"module '{module}' has no attribute '{name}'")
            from opdock.fsspec._installed import installed_class

            return installed_class(self._library_path(), schemes[name])

        vars(sys.modules[module]).update(__getattr__=find)

    def _find(self, name: str) -> Any:
        own = vars(sys.modules[self._name])
        if name in self._functions:
            from opdock._numpy import load

            own.update(self._functions_in(load(self._library_path())))
            return own[name]
        if name in _SUBMODULES and importlib.util.find_spec(f"{self._name}.{name}"):
            return importlib.import_module(f"{self._name}.{name}")
        raise AttributeError(f"module '{self._name}' has no attribute '{name}'")

    def _functions_in(self, ops: object) -> Iterable[tuple[str, Any]]:
        names = {op.bare_name: name for name, op in _plugins.load(self._library_path()).functions.items()}
        return [(name, getattr(ops, names[op])) for name, op in self._functions.items()]
