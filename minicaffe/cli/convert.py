"""Make data sets and mean images, and bring old models up to date.

Examples:
    minicaffe convert images photos/ train.txt train_lmdb -resize_height 256 -resize_width 256
    minicaffe convert mean train_lmdb mean.binaryproto
    minicaffe convert voc VOCdevkit trainval trainval.txt
    minicaffe convert upgrade old.prototxt new.prototxt
"""

import argparse
from collections.abc import Callable
from inspect import cleandoc
from pathlib import Path
from typing import Any

from minicaffe.cli.common import flag, progress, say
from minicaffe.errors import DataError, FileError


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="WHAT")

    images = _add(commands, _images)
    images.add_argument("root", nargs="?", default="", metavar="ROOT", help="the images' folder")
    images.add_argument("source", type=Path, metavar="LIST", help="lines of a name and labels")
    images.add_argument("output", type=Path, metavar="OUTPUT")
    backends = {"type": str.lower, "choices": ("lmdb", "leveldb", "hdf5")}
    flag(images, "backend", **backends, help="default: hdf5 for a name in .h5 or .hdf5, else lmdb")
    flag(images, "resize_height", type=int, default=0, metavar="N", help="default: no resizing")
    flag(images, "resize_width", type=int, default=0, metavar="N")
    flag(images, "gray", action="store_true", help="store one channel")
    flag(images, "shuffle", action="store_true", help="store the images in random order")
    flag(images, "seed", type=int, metavar="N", help="make -shuffle repeatable")
    flag(images, "check_size", action="store_true", help="refuse images of different sizes")
    flag(images, "encoded", action="store_true", help="store compressed files, not pixels")
    flag(images, "encode_type", default="", metavar="EXT", help="compress as png or jpg")

    mean = _add(commands, _mean)
    mean.add_argument("source", type=Path, metavar="DATA", help="an LMDB, LevelDB, .h5 or .npz")
    mean.add_argument("output", type=Path, nargs="?", metavar="OUTPUT", help="a .binaryproto")
    flag(mean, "backend", help=argparse.SUPPRESS)  # Caffe's flag. The data show their kind.

    voc = _add(commands, _voc)
    voc.add_argument("source", type=Path, metavar="DEVKIT", help="VOCdevkit, or one year of it")
    voc.add_argument("split", metavar="SPLIT", help="train, val, trainval or test")
    voc.add_argument("output", type=Path, metavar="OUTPUT")
    flag(voc, "year", help="needed if the folder holds several")

    upgrade = _add(commands, _upgrade)
    upgrade.add_argument("source", type=Path, metavar="OLD", help="a net, a solver or weights")
    upgrade.add_argument("output", type=Path, metavar="NEW")


def _add(commands: Any, job: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
    description = cleandoc(job.__doc__ or "")
    parser = commands.add_parser(
        job.__name__.lstrip("_"),
        help=description.partition("\n")[0],
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    flag(parser, "overwrite", action="store_true", help="replace the output if it exists")
    parser.set_defaults(job=job)
    return parser


def run(args: argparse.Namespace) -> None:
    if args.output and (args.output.is_file() or args.output.is_dir()):
        if not args.overwrite:
            raise FileError(f'"{args.output}" already exists. Replace it with --overwrite.')
        if args.job is not _upgrade and args.source.exists() and args.output.samefile(args.source):
            raise FileError(f'"{args.output}" is the input; choose another name for the output.')
    elif args.output and not args.output.exists():
        from minicaffe.files import ensure_writable

        ensure_writable(args.output.parent)
    args.job(args)


def _images(args: argparse.Namespace) -> None:
    """An image list to LMDB, LevelDB or HDF5, with convert_imageset's flags.

    Example:
        minicaffe convert images photos/ train.txt train.h5 -resize_height 64 -resize_width 64
    """
    from minicaffe.data.batches import ListedImages
    from minicaffe.data.convert import ImageSet
    from minicaffe.data.lists import read_image_list

    output = args.output
    backend = args.backend or ("hdf5" if output.suffix.lower() in (".h5", ".hdf5") else "lmdb")
    encoding = args.encode_type if args.encoded or args.encode_type else None
    if backend == "hdf5" and encoding is not None:
        raise DataError("HDF5 holds pixels; drop -encoded and -encode_type, or write an LMDB.")
    listing = read_image_list(args.source, args.root)
    images = ListedImages(listing, not args.gray, (args.resize_height, args.resize_width))
    with progress("Converting", len(listing)) as advance:
        image_set = ImageSet(images, advance, args.shuffle, args.seed)
        if backend == "hdf5":
            image_set.write_hdf5(output, args.overwrite)
        else:
            image_set.write_database(output, backend, args.overwrite, encoding, args.check_size)
    say(f"Wrote {len(listing):,} images to {output}")


def _mean(args: argparse.Namespace) -> None:
    """The mean image of a data set, and the mean of each channel.

    Example:
        minicaffe convert mean train_lmdb mean.binaryproto
    """
    from minicaffe.data.convert import MeanImage, write_mean

    images = MeanImage(args.source)
    with progress("Averaging", images.count) as advance:
        mean = images.compute(advance)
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
    from minicaffe.data.convert import write_image_list
    from minicaffe.data.voc import find_year, read_split

    classes, labels = read_split(find_year(args.source, args.year), args.split)
    write_image_list(args.output, labels, args.overwrite)
    say(f"Wrote {len(labels):,} images to {args.output}")
    say(f"Labels, 1 present, -1 absent and 0 difficult: {' '.join(classes)}")


def _upgrade(args: argparse.Namespace) -> None:
    """An old net, solver or weights file to the current format. Comments are not kept.

    Example:
        minicaffe convert upgrade old.caffemodel new.caffemodel
    """
    from minicaffe.schema.upgrade_file import upgrade_file

    kind = upgrade_file(args.source, args.output, args.overwrite)
    say(f"Wrote the {kind} to {args.output}")
