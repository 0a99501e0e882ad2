"""Make data sets and mean images, and bring old models up to date.

Examples:
    minicaffe convert images photos/ train.txt train_lmdb -resize_height 256 -resize_width 256
    minicaffe convert mean train_lmdb mean.binaryproto
    minicaffe convert voc VOCdevkit trainval trainval.txt
    minicaffe convert voc-boxes VOCdevkit trainval trainval_lmdb
    minicaffe convert upgrade old.prototxt new.prototxt
"""

import argparse
from collections.abc import Callable
from inspect import cleandoc
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe.cli.flags import add_labels_flag, add_switch
from minicaffe.cli.output import say, tracking
from minicaffe.errors import FileError
from minicaffe.files import ensure_writable
from minicaffe.outputs import BLOB, check_name

if TYPE_CHECKING:
    from minicaffe.data.convert_boxes import Converted, Storage


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="WHAT")

    images = _add(commands, _images)
    images.add_argument("root", nargs="?", default="", metavar="ROOT", help="the images' folder")
    text = "lines of a name and labels, or a folder with a subfolder for each class"
    images.add_argument("source", type=Path, metavar="LIST", help=text)
    images.add_argument("output", type=Path, metavar="OUTPUT")
    text = "default: hdf5 for a name in .h5 or .hdf5, else lmdb"
    images.add_argument("--backend", type=str.lower, choices=("lmdb", "leveldb", "hdf5"), help=text)
    _add_storage_flags(images)
    add_labels_flag(images)

    mean = _add(commands, _mean)
    mean.add_argument("source", type=Path, metavar="DATA", help="an LMDB, LevelDB, .h5 or .npz")
    mean.add_argument("output", type=Path, nargs="?", metavar="OUTPUT", help="a .binaryproto")
    mean.add_argument(
        "--backend", help=argparse.SUPPRESS
    )  # Caffe's flag. The data show their kind.

    _add_split(_add(commands, _voc))

    annotations = _add(commands, _annotations)
    annotations.add_argument(
        "root", nargs="?", default="", metavar="ROOT", help="the files' folder"
    )
    text = "lines of a picture's name and its annotation's"
    annotations.add_argument("source", type=Path, metavar="LIST", help=text)
    annotations.add_argument("output", type=Path, metavar="OUTPUT")
    kinds, text = ("detection", "classification"), "default: detection"
    annotations.add_argument("--anno-type", choices=kinds, default=kinds[0], help=text)
    forms = ("xml", "json", "txt")
    annotations.add_argument("--label-type", choices=forms, default="xml", help="default: xml")
    _add_box_flags(annotations)

    voc_boxes = _add(commands, _voc_boxes)
    _add_split(voc_boxes)
    _add_box_flags(voc_boxes)
    voc_boxes.set_defaults(encoded=True)

    upgrade = _add(commands, _upgrade)
    upgrade.add_argument("source", type=Path, metavar="OLD", help="a net, a solver or weights")
    upgrade.add_argument("output", type=Path, metavar="NEW")


def _add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="DEVKIT", help="VOCdevkit, or one year of it")
    parser.add_argument("split", metavar="SPLIT", help="train, val, trainval or test")
    parser.add_argument("output", type=Path, metavar="OUTPUT")
    parser.add_argument("--year", help="needed if the folder holds several")


def _add_storage_flags(parser: argparse.ArgumentParser) -> None:
    text = "default: no resizing"
    parser.add_argument("--resize-height", type=int, default=0, metavar="N", help=text)
    parser.add_argument("--resize-width", type=int, default=0, metavar="N")
    add_switch(parser, "gray", "store one channel")
    add_switch(parser, "shuffle", "store the images in random order")
    parser.add_argument("--seed", type=int, metavar="N", help="make -shuffle repeatable")
    add_switch(parser, "check-size", "refuse images of different sizes")
    add_switch(parser, "encoded", "store compressed files, not pixels")
    parser.add_argument("--encode-type", default="", metavar="EXT", help="compress as png or jpg")


def _add_box_flags(parser: argparse.ArgumentParser) -> None:
    text = "the classes' numbers; default: write OUTPUT_labelmap.prototxt"
    parser.add_argument("--label-map-file", type=Path, metavar="FILE", help=text)
    add_switch(parser, "check-label", "refuse a label map that repeats a name")
    parser.add_argument("--backend", type=str.lower, choices=("lmdb", "leveldb"), default="lmdb")
    text = "enlarge until the short side is this"
    parser.add_argument("--min-dim", type=int, default=0, metavar="N", help=text)
    text = "then shrink until the long side fits this"
    parser.add_argument("--max-dim", type=int, default=0, metavar="N", help=text)
    _add_storage_flags(parser)


def _add(
    commands: "argparse._SubParsersAction[argparse.ArgumentParser]",
    job: Callable[[argparse.Namespace], None],
) -> argparse.ArgumentParser:
    description = cleandoc(job.__doc__ or "")
    parser = commands.add_parser(
        job.__name__.lstrip("_").replace("_", "-"),
        help=description.partition("\n")[0],
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_switch(parser, "overwrite", "replace the output if it exists")
    parser.set_defaults(job=job)
    return parser


def run(args: argparse.Namespace) -> None:
    if args.output and (args.output.is_file() or args.output.is_dir()):
        if not args.overwrite:
            raise FileError(f'"{args.output}" already exists. Replace it with --overwrite.')
        if args.job is not _upgrade and args.source.exists() and args.output.samefile(args.source):
            raise FileError(f'"{args.output}" is the input; choose another name for the output.')
    elif args.output and not args.output.exists():
        ensure_writable(args.output.parent)
    args.job(args)


def _images(args: argparse.Namespace) -> None:
    """An image list or a folder to LMDB, LevelDB or HDF5, with convert_imageset's flags.

    Example:
        minicaffe convert images photos/ train.txt train.h5 -resize_height 64 -resize_width 64
    """
    from minicaffe.data.convert import convert_images

    with tracking("Converting") as progress:
        count = convert_images(
            args.source,
            args.output,
            root=args.root,
            backend=args.backend,
            size=(args.resize_height, args.resize_width),
            gray=args.gray,
            shuffle=args.shuffle,
            seed=args.seed,
            same_size=args.check_size,
            encoding=_encoding(args),
            replace=args.overwrite,
            labels=args.labels,
            progress=progress,
        )
    say(f"Wrote {count:,} images to {args.output}")


def _mean(args: argparse.Namespace) -> None:
    """The mean image of a data set, and the mean of each channel.

    Example:
        minicaffe convert mean train_lmdb mean.binaryproto
    """
    from minicaffe.data.convert import MeanImage, write_mean

    if args.output:
        check_name(args.output, BLOB)
    images = MeanImage(args.source)
    with tracking("Averaging") as progress:
        mean = images.compute(progress)
    for plane in mean:
        say(f"mean_value: {plane.mean(dtype=float):g}")
    if args.output:
        write_mean(args.output, mean, args.overwrite)
        say(f"Wrote the mean of {images.count:,} images to {args.output}")


def _voc(args: argparse.Namespace) -> None:
    """A VOCdevkit split to an image list, with a label of -1, 0 or 1 for each class.

    Example:
        minicaffe convert voc VOCdevkit trainval trainval.txt
    """
    from minicaffe.data.convert import convert_voc

    count, classes = convert_voc(args.source, args.split, args.output, args.year, args.overwrite)
    say(f"Wrote {count:,} images to {args.output}")
    say(f"Labels, 1 present, -1 absent and 0 difficult: {' '.join(classes)}")


def _annotations(args: argparse.Namespace) -> None:
    """Pictures and their boxes to a database for AnnotatedData, with convert_annoset's flags.

    Example:
        minicaffe convert annotations photos/ train.txt train_lmdb -encoded
    """
    from minicaffe.data.convert_boxes import convert_annotations

    with tracking("Converting") as progress:
        converted = convert_annotations(
            args.source,
            args.output,
            root=args.root,
            label_type=args.label_type if args.anno_type == "detection" else None,
            label_map=args.label_map_file,
            check_label=args.check_label,
            storage=_storage(args),
            progress=progress,
        )
    _report(converted, args.output)


def _voc_boxes(args: argparse.Namespace) -> None:
    """A VOCdevkit split to a database for AnnotatedData. The pictures stay compressed.

    Example:
        minicaffe convert voc-boxes VOCdevkit trainval trainval_lmdb
    """
    from minicaffe.data.convert_boxes import convert_voc_boxes

    with tracking("Converting") as progress:
        converted = convert_voc_boxes(
            args.source,
            args.split,
            args.output,
            year=args.year,
            label_map=args.label_map_file,
            check_label=args.check_label,
            storage=_storage(args),
            progress=progress,
        )
    _report(converted, args.output)


def _encoding(args: argparse.Namespace) -> str | None:
    return args.encode_type if args.encoded or args.encode_type else None


def _storage(args: argparse.Namespace) -> "Storage":
    from minicaffe.data.convert_boxes import Storage

    return Storage(
        backend=args.backend,
        size=(args.resize_height, args.resize_width),
        min_dim=args.min_dim,
        max_dim=args.max_dim,
        gray=args.gray,
        shuffle=args.shuffle,
        seed=args.seed,
        same_size=args.check_size,
        encoding=_encoding(args),
        replace=args.overwrite,
    )


def _report(converted: "Converted", output: Path) -> None:
    say(f"Wrote {converted.images:,} images and {converted.boxes:,} boxes to {output}")
    if converted.label_map:
        say(f"Wrote {converted.label_map}. Give it as --label_map_file for the rest of the data.")


def _upgrade(args: argparse.Namespace) -> None:
    """An old net, solver or weights file to the current format. Comments are not kept.

    Example:
        minicaffe convert upgrade old.caffemodel new.caffemodel
    """
    from minicaffe.schema.upgrade_file import upgrade_file

    kind = upgrade_file(args.source, args.output, args.overwrite)
    say(f"Wrote the {kind} to {args.output}")
