"""What the caller of an exported model must know: its preprocessing, and its classes' names."""

import json
from pathlib import Path
from typing import TypedDict

from minicaffe import files
from minicaffe.data.transform import crop_shape
from minicaffe.net.roles import takes_samples
from minicaffe.schema import pb, to_text

PREPROCESSING, CLASS_NAMES = "preprocessing", "class_names"


class Steps(TypedDict, total=False):
    """What is done to an input, in this order."""

    resize: list[int]
    resize_param: str
    antialias: bool
    mean: list[float]
    mean_file: str
    crop: int | list[int]
    scale: float


def metadata(part: pb.NetParameter, source: Path | None, class_names: list[str]) -> dict[str, str]:
    """JSON texts by key: the `Steps` of each input that has any, and the names."""
    folder = source.parent if source else None
    steps = {
        spec.top[0]: _steps(spec, folder) for spec in part.layer if takes_samples(spec) and spec.top
    }
    found = {PREPROCESSING: {k: v for k, v in steps.items() if v}, CLASS_NAMES: class_names}
    return {key: json.dumps(value) for key, value in found.items() if value}


def _steps(spec: pb.LayerParameter, folder: Path | None) -> Steps:
    listed, transform, steps = spec.image_data_param, spec.transform_param, Steps()
    if listed.new_height:
        steps["resize"] = [listed.new_height, listed.new_width]
    for resizing in transform.resize_param[:1]:
        steps["resize_param"] = " ".join(to_text(resizing).split())
    if listed.antialias:
        steps["antialias"] = True
    if transform.mean_value:
        steps["mean"] = [float(f"{value:.7g}") for value in transform.mean_value]
    if transform.mean_file:
        steps["mean_file"] = str(files.resolve(transform.mean_file, folder))
    if any(crop := crop_shape(transform)):
        steps["crop"] = crop[0] if crop[0] == crop[1] else list(crop)
    if transform.scale != 1:
        steps["scale"] = float(f"{transform.scale:.7g}")
    return steps
