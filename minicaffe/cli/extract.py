"""Save any blobs of a trained net for a whole data set, with the labels, to HDF5.

Each record is run once, in order. Without INPUT the records are those of the net's data layer;
-phase chooses the layer, and the net runs as in TEST either way.

Examples:
    minicaffe extract vgg16.prototxt -weights vgg16.caffemodel --blobs fc7 train.txt -o train.h5
    minicaffe extract train_val.prototxt -weights model.caffemodel --blobs pool5,fc7 -o val.h5
"""

import argparse
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from minicaffe.cli import common, inference
from minicaffe.cli.common import flag
from minicaffe.errors import DataError, NetError, format_shape

if TYPE_CHECKING:
    from minicaffe.schema import Message

Rows = dict[str, Any]

_RANDOM = {"shuffle", "rand_skip", "mirror"}
_FOR_INPUT_ONLY = ("mean", "scale", "std", "channels", "size", "resize", "antialias")


def configure(parser: argparse.ArgumentParser) -> None:
    inference.add_net_flags(parser, phase="TEST")
    inference.add_sample_flags(parser)
    text = "the blobs to save, separated by commas"
    options: dict[str, Any] = {"type": common.comma_list, "action": "extend", "required": True}
    flag(parser, "blobs", "--blob", "-blob", help=text, **options)
    flag(parser, "output", "-o", required=True, metavar="FILE", help="the .h5 file to write")
    flag(parser, "overwrite", action="store_true", help="replace the file if it exists")


def _from_files(
    args: argparse.Namespace, paths: list[str], whole: "Message"
) -> tuple[int, Iterator[Rows]]:
    import h5py
    import numpy as np

    from minicaffe.cli.samples import Samples
    from minicaffe.net.rewrite import inference_part

    samples = Samples(args, paths, inference_part(whole, args.blobs), args.blobs)

    def batches() -> Iterator[Rows]:
        for batch in samples.run(args.blobs):
            names = np.array(list(map(os.fsencode, batch.names)), h5py.string_dtype())
            beside = {name: values.astype(np.float32) for name, values in batch.labels.items()}
            beside["file"] = names
            taken = {name.partition("/")[0] for name in args.blobs}
            yield batch.arrays | {f"input_{k}" if k in taken else k: v for k, v in beside.items()}

    return samples.count, batches()


def _in_order(spec: "Message", batch_size: int | None) -> None:
    """Make a data layer serve its records as they are stored, unmirrored."""
    for block, settings in spec.ListFields():
        if block.name.endswith("_param"):
            for name in _RANDOM.intersection(settings.DESCRIPTOR.fields_by_name):
                settings.ClearField(name)
            if batch_size and hasattr(settings, "batch_size"):
                settings.batch_size = batch_size


def _from_layers(args: argparse.Namespace, whole: "Message") -> tuple[int, Iterator[Rows]]:
    from minicaffe.cli.samples import rows_of
    from minicaffe.net import rewrite, roles

    for name in _FOR_INPUT_ONLY:
        if getattr(args, name) is not None:
            raise NetError(f"--{name} is for INPUT files; a data layer uses its transform_param")
    everything = rewrite.inference_part(whole)
    tops = [name for spec in filter(roles.reads_data, everything.layer) for name in spec.top]
    labels = [name for name in tops if name not in rewrite.input_names(everything)]
    blobs = list(dict.fromkeys(args.blobs + labels))
    part = rewrite.inference_part(whole, blobs)
    sources = list(filter(roles.reads_data, part.layer))
    advice = "name the images or arrays as INPUT, or with --data FILE"
    if not sources or any(spec.type == "Input" for spec in part.layer):
        raise NetError(f"the net has inputs that no data layer fills; {advice}")
    for spec in sources:
        _in_order(spec, args.batch_size)
    net = inference.trained_net(args, part)
    steps = [step for step in net.steps if roles.reads_data(step.layer_param)]
    counts = {step.name: getattr(step.layer, "record_count", None) or 0 for step in steps}
    total, size = max(counts.values()), steps[0].top[0].shape[0]
    if not total or set(counts.values()) != {total}:
        found = ", ".join(f'"{name}" has {count or "no end"}' for name, count in counts.items())
        raise DataError(f"every data layer needs the same number of records, but {found}; {advice}")

    def batches() -> Iterator[Rows]:
        for start in range(0, total, size):
            net.run_forward()
            yield rows_of(net, blobs, size, min(size, total - start))

    return total, batches()


def run(args: argparse.Namespace) -> None:
    from minicaffe.data.hdf5_writer import write_hdf5

    paths = inference.input_paths(args)
    args.blobs = list(dict.fromkeys(args.blobs))
    if not args.blobs:
        raise NetError("--blobs needs the name of a blob")
    for name in args.blobs:
        if inner := [other for other in args.blobs if other.startswith(f"{name}/")]:
            raise DataError(f'one HDF5 file cannot hold "{name}" and "{inner[0]}"; write two')
    inference.refuse_existing(args)
    common.use_device(args)
    whole = inference.read_whole(args)
    total, batches = _from_files(args, paths, whole) if paths else _from_layers(args, whole)
    shapes: dict[str, tuple[int, ...]] = {}

    def counted() -> Iterator[Rows]:
        with common.progress("Extracting", total) as advance:
            for rows in batches:
                if shapes and shapes.keys() != rows.keys():
                    raise DataError("some of the inputs have labels and others do not")
                shapes.update({name: (total, *array.shape[1:]) for name, array in rows.items()})
                yield rows
                advance(len(rows[args.blobs[0]]))

    write_hdf5(args.output, counted(), replace=args.overwrite)
    listed = ", ".join(f"{name} ({format_shape(shape)})" for name, shape in shapes.items())
    common.say(f"Wrote {args.output}: {listed}")
