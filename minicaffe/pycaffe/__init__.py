"""pycaffe's interface: `import minicaffe.pycaffe as caffe`.

Nets, blobs, layers and solvers are minicaffe's own classes. This package adds the rest.
"""

import sys

from minicaffe.blob import Blob
from minicaffe.layers import Layer, layer_type_list
from minicaffe.layers.base import Parameters
from minicaffe.net import TEST, TRAIN, Net
from minicaffe.pycaffe import coord_map, draw, io, net_spec, proto
from minicaffe.pycaffe.classifier import Classifier
from minicaffe.pycaffe.detector import Detector
from minicaffe.pycaffe.net_spec import NetSpec, layers, params, to_proto
from minicaffe.pycaffe.process import (
    NCCL,
    Timer,
    has_nccl,
    init_log,
    log,
    set_multiprocess,
    set_solver_count,
    set_solver_rank,
    solver_count,
    solver_rank,
    start_log,
)
from minicaffe.runtime import set_device, set_mode_cpu, set_mode_gpu, set_random_seed
from minicaffe.solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)

__version__ = "1.0.0"
"""The version of Caffe whose interface this is, for scripts that check it."""

BlobVec = Parameters
"""The type of `net.params[name]`."""

__all__ = [
    "NCCL", "TEST", "TRAIN", "AdaDeltaSolver", "AdaGradSolver", "AdamSolver", "Blob", "Classifier",
    "Detector", "Layer", "NesterovSolver", "Net", "NetSpec", "RMSPropSolver", "SGDSolver", "Solver",
    "Timer", "coord_map", "draw", "get_solver", "has_nccl", "init_log", "io", "layer_type_list",
    "layers", "log", "net_spec", "params", "proto", "set_device", "set_mode_cpu", "set_mode_gpu",
    "set_multiprocess", "set_random_seed", "set_solver_count", "set_solver_rank", "solver_count",
    "solver_rank", "to_proto",
]  # fmt: skip

# pycaffe is split over `caffe._caffe` and `caffe.pycaffe`, and scripts import from both.
_caffe = pycaffe = sys.modules[__name__]
sys.modules.update({f"{__name__}._caffe": _caffe, f"{__name__}.pycaffe": pycaffe})

start_log()
