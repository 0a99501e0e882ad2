"""Which of a program's files are Python 2, and the import hook that translates them.

A file that is valid in both languages is Python 2 if the script is, if Python 2 code imports it,
if it imports Python 2 code, or if such code has been loaded from the same entry of `sys.path`.
"""

import ast
import logging
import sys
from collections.abc import Iterator, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from minicaffe.pycaffe.python2.installed import is_installed
from minicaffe.pycaffe.python2.modules import IMPORTING
from minicaffe.pycaffe.python2.namespace import BUILTINS
from minicaffe.pycaffe.python2.translation import (
    Language,
    compile_python2,
    language,
    python3_tree,
    read_source,
)

_LOG = logging.getLogger(__name__)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """No bytecode is read or written, since plain Python would take it for the file's."""
        return compile_python2(read_source(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = BUILTINS
        exec(self.get_code(module.__name__), vars(module))


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.everywhere = False
        self._roots: set[Path] = set()
        self._undecided: dict[str, Path] = {}  # files that divide and were taken for Python 3

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path, target)
        if spec and (root := _own_root(spec)):
            file = str(spec.origin)
            if self.is_python2(file, root, spec.parent or ""):
                spec.loader = _Loader(fullname, file)
            return spec
        return None

    def is_python2(self, file: str, root: Path, package: str = "") -> bool:
        source = read_source(file)
        found = language(source, file)
        if found is Language.THREE:
            return False
        is_implied = self.everywhere or IMPORTING.get() or root in self._roots
        if not (is_implied or _leads_to_python2(file, package, set())):
            if any(isinstance(node, ast.Div) for node in ast.walk(_tree(source))):
                self._undecided[file] = root
            return False
        if found is Language.EITHER and not is_implied:
            _LOG.info('"%s" imports Python 2 code, so it runs as Python 2 too.', file)
        self._roots.add(root)
        for earlier in [name for name, folder in self._undecided.items() if folder == root]:
            del self._undecided[earlier]
            text = '"%s" is Python 2, but "%s" already runs as Python 3, where 1/2 is 0.5. %s'
            _LOG.warning(text, file, earlier, "If that is Python 2 too, add --python2.")
        return True


def _own_root(spec: ModuleSpec) -> Path | None:
    """The entry of `sys.path` that holds a source file, unless that is installed."""
    if type(spec.loader) is not SourceFileLoader:
        return None
    file = Path(str(spec.origin)).absolute()
    depth = spec.name.count(".") + (spec.submodule_search_locations is not None)
    root = file.parents[min(depth, len(file.parents) - 1)].resolve()
    return None if is_installed(file.resolve(), root) else root


def _tree(source: str) -> ast.Module:
    return python3_tree(source) or ast.Module([], [])


def _leads_to_python2(file: str, package: str, seen: set[str]) -> bool:
    """Whether a file, or one of the program's that it always imports, can only be Python 2."""
    if file in seen:
        return False
    seen.add(file)
    source = read_source(file)
    found = language(source, file)
    if found is not Language.EITHER:
        return found is Language.TWO
    return any(
        _leads_to_python2(str(spec.origin), spec.parent or "", seen)
        for name in _imports(_tree(source), package)
        for spec in _own_specs(name)
    )


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """The full names that the top level may import, also as neighbours in its package."""
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, level = getattr(node, "module", None), getattr(node, "level", 0)
            homes = [package.rsplit(".", level - 1)[0]] if level else {"", package}
            for home in homes:
                for alias in node.names:
                    yield ".".join(filter(None, (home, module, alias.name)))


def _own_specs(name: str) -> Iterator[ModuleSpec]:
    """The program's own files along a dotted name, found without running any."""
    parts, folders = name.split("."), None
    if parts[0] == "caffe" or parts[0] in sys.builtin_module_names:
        return
    for count, part in enumerate(parts, 1):
        if not (spec := PathFinder.find_spec(part, folders)):
            return
        folders = list(spec.submodule_search_locations or ())
        spec.name = ".".join(parts[:count])
        if _own_root(spec):
            yield spec


FINDER = _Finder()


def install(everywhere: bool = False) -> None:
    """Translate Python 2 modules from now on. `everywhere` takes all that may be for Python 2."""
    FINDER.everywhere |= everywhere
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), FINDER)
