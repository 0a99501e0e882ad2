"""Importing the modules that hold users' layers."""

import sys
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType

import minicaffe
from minicaffe.errors import NetError
from minicaffe.layers.base import require


def import_layers(name: str, advice: str) -> ModuleType:
    """Import a module by name. `advice` ends the error if it is not found."""
    require(
        all(name.split(".")) and not name.endswith(".__main__"),
        f'"{name}" must name a module as an import statement would',
    )
    if "caffe" not in sys.modules:
        minicaffe.install_as_caffe()  # Such modules start with `import caffe`.
    invalidate_caches()
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise NetError(f'module "{name}" was not found; {advice}') from None
        raise


def load_plugin(plugin: str) -> None:
    """Import a module that registers layers: a .py file, or a name, which is looked for among the
    installed modules and then in the working directory."""
    path = Path(plugin).absolute()
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise NetError(f'the plugin "{plugin}" does not exist')
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    advice = "give the path of its .py file, or add its folder to PYTHONPATH"
    module = import_layers(path.stem if is_file else plugin, advice)
    require(
        not is_file or (module.__file__ and path.samefile(module.__file__)),
        f'"{plugin}" has the name of another module, {module.__file__ or path.stem}; rename it',
    )
