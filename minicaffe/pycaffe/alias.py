"""Making a plain `import caffe` give minicaffe's pycaffe."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from minicaffe.pycaffe.old_names import restore_old_names
from minicaffe.pycaffe.process import start_log
from minicaffe.pycaffe.python2 import loading


def _target(name: str) -> str | None:
    """Our module for `caffe` or one of its submodules."""
    package, dot, rest = name.partition(".")
    return f"minicaffe.pycaffe{dot}{rest}" if package == "caffe" else None


class _Alias(MetaPathFinder, Loader):
    """Answers before `sys.path` is searched, so an old Caffe's folder there does no harm."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        ours = _target(fullname)
        return ModuleSpec(fullname, self) if ours and find_spec(ours) else None

    def exec_module(self, module: ModuleType) -> None:
        # The import returns whatever this leaves in sys.modules, so each module exists once.
        sys.modules[module.__name__] = import_module(str(_target(module.__name__)))
        if module.__name__ == "caffe":
            start_log()


_ALIAS = _Alias()


def install_as_caffe(python2: bool = False) -> None:
    """From now on, `import caffe` and its submodules give `minicaffe.pycaffe`.

    That holds in Python layers and in `multiprocessing` children too. Libraries get their old
    names back, and the program's Python 2 modules are translated. `python2` says that modules
    which are valid in both languages are Python 2.
    """
    restore_old_names()
    loading.install(everywhere=python2)
    if _ALIAS in sys.meta_path:
        return
    for name in list(filter(_target, sys.modules)):
        del sys.modules[name]
    sys.meta_path.insert(0, _ALIAS)
    sys.path.insert(1, str(Path(__file__).with_name("stand_in")))
