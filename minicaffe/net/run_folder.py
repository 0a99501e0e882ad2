"""The files in a folder that `tune` or `finetune` wrote, which stands for a trained net."""

from pathlib import Path

from minicaffe.errors import MinicaffeError
from minicaffe.schema import pb, read_solver

WEIGHTS = "best.caffemodel"
DEPLOY = "deploy.prototxt"
NET = "train_val.prototxt"
SOLVER = "solver.prototxt"
LABELS = "labels.txt"
START = "start.caffemodel"  # The solver does not name it, since Caffe 1.0 has no `weights`.


def follow_move(definition: pb.NetParameter, folder: Path) -> None:
    """Make a run's net read the files beside it, if its folder has been moved or copied.

    Caffe needs their whole paths. The solver's `net` tells where the folder was written.
    """
    if not (folder / WEIGHTS).exists():
        return
    try:
        net = read_solver(folder / SOLVER).net
    except MinicaffeError:
        return
    for spec in definition.layer:
        for reading in (spec.image_data_param, spec.hdf5_data_param):
            if reading.source:
                reading.source = _moved(reading.source, net, folder)
        if name := spec.transform_param.mean_file:
            spec.transform_param.mean_file = _moved(name, net, folder)


def _moved(name: str, net: str, folder: Path) -> str:
    """The path in `folder` of a file that was written beside `net`. Other names stay."""
    was, now = Path(name), folder / Path(name).name
    is_own = was.is_absolute() and was.with_name(NET) == Path(net) and now.exists()
    return str(now.absolute()) if is_own else name
