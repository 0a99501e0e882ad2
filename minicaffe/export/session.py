"""Running a model in ONNX Runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from minicaffe.errors import ExportError, import_extra
from minicaffe.system import get_num_threads

if TYPE_CHECKING:
    import onnx
    import onnxruntime


@contextmanager
def runtime_errors() -> Iterator[None]:
    """ONNX Runtime's exceptions have no base class of their own."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith("onnxruntime") or type(error) is RuntimeError:
            raise ExportError(f"ONNX Runtime cannot run the export: {error}") from None
        raise


def open_session(model: "onnx.ModelProto", serving: bool) -> "onnxruntime.InferenceSession":
    """Only a session for `serving` keeps its threads spinning and its memory between runs."""
    runtime = import_extra("onnxruntime", "onnx", "ONNX export")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = get_num_threads()
    options.log_severity_level = 4  # what goes wrong is raised
    options.enable_cpu_mem_arena = serving
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(serving)))
    with runtime_errors():
        return runtime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
