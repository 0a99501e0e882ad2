"""minicaffe: Caffe for today's Python.

Names are imported on first use, so that the command line starts quickly. A type checker
reads the imports instead, so a new name goes in both lists.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from minicaffe.blob import Blob as Blob
    from minicaffe.errors import MinicaffeError as MinicaffeError
    from minicaffe.frozen.net import FrozenNet as FrozenNet
    from minicaffe.inference.extract import Features as Features
    from minicaffe.inference.extract import extract as extract
    from minicaffe.inference.predict import predict as predict
    from minicaffe.inference.preprocessing import Preprocessing as Preprocessing
    from minicaffe.inference.results import Prediction as Prediction
    from minicaffe.inference.results import Result as Result
    from minicaffe.layers import Layer as Layer
    from minicaffe.layers import layer_type_list as layer_type_list
    from minicaffe.layers import register_layer as register_layer
    from minicaffe.net import TEST as TEST
    from minicaffe.net import TRAIN as TRAIN
    from minicaffe.net import Net as Net
    from minicaffe.net.survey import Summary as Summary
    from minicaffe.pycaffe.alias import install_as_caffe as install_as_caffe
    from minicaffe.pycaffe.opencv import dnn_ClassificationModel as dnn_ClassificationModel
    from minicaffe.pycaffe.opencv import dnn_DetectionModel as dnn_DetectionModel
    from minicaffe.pycaffe.opencv import dnn_KeypointsModel as dnn_KeypointsModel
    from minicaffe.pycaffe.opencv import dnn_Model as dnn_Model
    from minicaffe.pycaffe.opencv import dnn_registerLayer as dnn_registerLayer
    from minicaffe.pycaffe.opencv import dnn_SegmentationModel as dnn_SegmentationModel
    from minicaffe.pycaffe.opencv import dnn_unregisterLayer as dnn_unregisterLayer
    from minicaffe.pycaffe.opencv import readNet as readNet
    from minicaffe.pycaffe.opencv import readNetFromCaffe as readNetFromCaffe
    from minicaffe.pycaffe.opencv import restore_caffe as restore_caffe
    from minicaffe.pytorch import to_torch as to_torch
    from minicaffe.recipes.finetune import Finetuned as Finetuned
    from minicaffe.recipes.finetune import finetune as finetune
    from minicaffe.recipes.tune import Tuned as Tuned
    from minicaffe.recipes.tune import tune as tune
    from minicaffe.reports.summary import summary as summary
    from minicaffe.runtime import set_device as set_device
    from minicaffe.runtime import set_mode_cpu as set_mode_cpu
    from minicaffe.runtime import set_mode_gpu as set_mode_gpu
    from minicaffe.runtime import set_random_seed as set_random_seed
    from minicaffe.runtime import set_tf32 as set_tf32
    from minicaffe.solver import AdaDeltaSolver as AdaDeltaSolver
    from minicaffe.solver import AdaGradSolver as AdaGradSolver
    from minicaffe.solver import AdamSolver as AdamSolver
    from minicaffe.solver import NesterovSolver as NesterovSolver
    from minicaffe.solver import RMSPropSolver as RMSPropSolver
    from minicaffe.solver import SGDSolver as SGDSolver
    from minicaffe.solver import Solver as Solver
    from minicaffe.solver import get_solver as get_solver
    from minicaffe.solver.evaluation import evaluate as evaluate
    from minicaffe.solver.figures import Evaluation as Evaluation
    from minicaffe.solver.runs import Trained as Trained
    from minicaffe.solver.runs import train as train
    from minicaffe.system import get_num_threads as get_num_threads
    from minicaffe.system import set_num_threads as set_num_threads

__version__ = "0.1.0"

_HOMES = {
    "blob": ["Blob"],
    "errors": ["MinicaffeError"],
    "frozen.net": ["FrozenNet"],
    "inference.extract": ["Features", "extract"],
    "inference.predict": ["predict"],
    "inference.preprocessing": ["Preprocessing"],
    "inference.results": ["Prediction", "Result"],
    "layers": ["Layer", "layer_type_list", "register_layer"],
    "net": ["Net", "TEST", "TRAIN"],
    "net.survey": ["Summary"],
    "pycaffe.alias": ["install_as_caffe"],
    "pycaffe.opencv": [
        "dnn_ClassificationModel",
        "dnn_DetectionModel",
        "dnn_KeypointsModel",
        "dnn_Model",
        "dnn_registerLayer",
        "dnn_SegmentationModel",
        "dnn_unregisterLayer",
        "readNet",
        "readNetFromCaffe",
        "restore_caffe",
    ],
    "pytorch": ["to_torch"],
    "recipes.finetune": ["Finetuned", "finetune"],
    "recipes.tune": ["Tuned", "tune"],
    "reports.summary": ["summary"],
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
    "solver.evaluation": ["evaluate"],
    "solver.figures": ["Evaluation"],
    "solver.runs": ["Trained", "train"],
    "system": ["get_num_threads", "set_num_threads"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

if not TYPE_CHECKING:  # A checker would take every name for valid, and none for exported.
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'minicaffe' has no attribute {name!r}")
        return getattr(import_module(f"minicaffe.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOME_OF, "__version__"]
