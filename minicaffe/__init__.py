"""minicaffe: Caffe for today's Python.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "blob": ["Blob"],
    "errors": ["MinicaffeError"],
    "layers": ["Layer", "layer_type_list", "register_layer"],
    "net": ["Net", "TEST", "TRAIN"],
    "system": ["get_num_threads", "set_num_threads"],
    "pycaffe.alias": ["install_as_caffe"],
    "pycaffe.opencv": ["readNetFromCaffe"],
    "runtime": ["set_device", "set_mode_cpu", "set_mode_gpu", "set_random_seed", "set_tf32"],
    "solver": [
        "AdaDeltaSolver",
        "AdaGradSolver",
        "AdamSolver",
        "NesterovSolver",
        "RMSPropSolver",
        "SGDSolver",
        "Solver",
        "get_solver",
    ],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'minicaffe' has no attribute {name!r}")
    return getattr(import_module(f"minicaffe.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
