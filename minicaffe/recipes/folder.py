"""Writing a trained net as a run's folder, of files that its user can edit."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from minicaffe import files
from minicaffe.data.classes import names_text
from minicaffe.errors import FileError
from minicaffe.layers.base import TEST, Role
from minicaffe.net import Net, run_folder
from minicaffe.net.rewrite import inference_part, keep_preprocessing, with_inputs
from minicaffe.net.roles import LINKS, role_in_net, takes_samples
from minicaffe.outputs import check_not_input
from minicaffe.recipes.plan import Plan
from minicaffe.schema import pb, to_text

_NAMES = (
    *(run_folder.WEIGHTS, run_folder.START, run_folder.LABELS),
    *(run_folder.DEPLOY, run_folder.NET, run_folder.SOLVER),
)


def check_free(
    folder: Path, overwrite: bool, inputs: Sequence[files.PathLike | None], more: Sequence[str] = ()
) -> None:
    """Before the work: the folder's files, and `more`, can be written. Others are left alone."""
    if folder.exists() and not folder.is_dir():
        raise FileError(f'"{folder}" is a file; name a folder to write.')
    for path in (folder / name for name in (*_NAMES, *more)):
        check_not_input(path, inputs)
        if path.exists() and not overwrite:
            raise FileError(f'"{path}" already exists. Add --overwrite, or choose another folder.')
    files.ensure_writable(folder)


def clear(folder: Path, more: Sequence[str]) -> None:
    """Remove the files that `check_free` has passed, so that two runs' files are never mixed."""
    for name in (*_NAMES, *more):
        (folder / name).unlink(missing_ok=True)


def write(folder: Path, plan: Plan, trained: Net, has_start: bool = False) -> None:
    """Everything but the weights. `trained` gives the shapes and the class names."""
    net, solver = deepcopy(plan.net), deepcopy(plan.solver)
    if not net.state.ListFields() or net.state == pb.NetState(level=0):
        net.ClearField("state")
    # Caffe reads names from the working directory, and would find another run's net there.
    solver.net = str((folder / run_folder.NET).absolute())
    solver.snapshot_prefix = str((folder / "snapshot").absolute())
    start = (folder / run_folder.START).absolute()
    note = f"# Give Caffe the starting weights: -weights {start}\n" if has_start else ""
    if not has_start:
        start.unlink(missing_ok=True)  # `train` would take an earlier run's for this one's.
    texts = {
        run_folder.NET: to_text(net),
        run_folder.SOLVER: note + to_text(solver),
        run_folder.DEPLOY: to_text(deploy_of(plan, trained)),
        run_folder.LABELS: names_text(trained.class_names),
    }
    for name, text in texts.items():
        if text:
            with files.atomic_path(folder / name) as temporary:
                temporary.write_text(text, "utf-8", "surrogateescape")
        else:
            (folder / name).unlink(missing_ok=True)


def deploy_of(plan: Plan, trained: Net) -> pb.NetParameter:
    """The net for one sample, up to its main loss's scores or their probabilities."""
    specs = plan.layers(TEST)
    losses = [spec for spec in specs if role_in_net(spec) is Role.LOSS and spec.bottom]
    scores = losses[-1].bottom[:1] if losses else []
    shapes = {name: (1, *blob.shape[1:]) for name, blob in trained.blobs.items()}
    part = with_inputs(inference_part(plan.definition(TEST), scores), shapes)
    deploy = pb.NetParameter(name=part.name, layer=part.layer)
    readers = {spec.name: spec for spec in specs if takes_samples(spec)}
    for spec in deploy.layer:
        spec.ClearField("blobs")
        if not spec.bottom and spec.name in readers:
            keep_preprocessing(readers[spec.name], spec)
    if losses and (link := LINKS.get(losses[-1].type)):
        name = "prob" if "prob" not in trained.blobs else f"{scores[0]}_prob"
        last = deploy.layer.add(name=name, type=link, bottom=scores, top=[name])
        if losses[-1].HasField("softmax_param"):
            last.softmax_param.CopyFrom(losses[-1].softmax_param)
    elif losses and losses[-1].type == "HingeLossMultiLabel":
        deploy.layer[-1].threshold_param.threshold = 0  # which tells `predict` to list labels
    return deploy
