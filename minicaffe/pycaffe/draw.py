"""Drawing a net's graph. Pictures need Graphviz's `dot` program; DOT text needs nothing."""

import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe import files
from minicaffe.errors import FileError, MissingExtraError, format_shape, import_extra
from minicaffe.layers.registry import LAYER_TYPES
from minicaffe.layers.vision.window import WindowSettings
from minicaffe.schema import NetSource, pb, read_net

if TYPE_CHECKING:
    import pydot

DIRECTIONS = ("TB", "BT", "LR", "RL")
Shapes = Mapping[tuple[str, str], tuple[int, ...]]
"""The shapes of tops, by layer name and blob name."""
Edge = tuple[int, str, int | None]
"""A writer, a blob and a reader. The reader of a net's output is None."""

_COLOURS = {
    ("Data", "Input"): "#e3e3e3",
    ("Convolution", "ConvolutionDepthwise"): "#a9cdee",
    ("Deconvolution",): "#a9e2e6",
    ("InnerProduct", "Embed", "LSTM", "RNN"): "#cdbbea",
    ("Pooling", "SPP"): "#fbd49c",
    ("Loss", "Accuracy"): "#f5b3b0",
}
_OTHER_COLOUR = "#d3ebc8"
_LONGEST_LINE = 120


def _quoted(*lines: str) -> str:
    """A DOT string that shows the lines as they are, whatever they hold."""
    shown = []
    for line in filter(None, lines):
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_LONGEST_LINE])
        text += "..." * (len(line) > _LONGEST_LINE)
        shown.append(text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;"))
    return '"' + "\\n".join(shown) + '"'


def _window(block: WindowSettings) -> str:
    """Such as "kernel 3, stride 2", leaving out what is at its default."""
    parts = []
    for stem, usual in (("kernel_size", 0), ("stride", 1), ("pad", 0), ("dilation", 1)):
        word = stem.removesuffix("_size")
        sizes = [getattr(block, f"{word}_{side}", 0) for side in "hw"]
        if shape := getattr(block, f"{word}_shape", None):
            sizes = list(shape.dim) or sizes
        if not any(sizes):
            value = getattr(block, stem, usual)
            sizes = [value] if isinstance(value, int) else list(value)
        if set(sizes) - {usual}:
            parts.append(f"{word} {format_shape(sizes)}")
    return ", ".join(parts)


def _details(layer: pb.LayerParameter, display_lrm: bool) -> list[str]:
    kind, lines = layer.type, []
    if layer.HasField("convolution_param"):
        block = layer.convolution_param
        groups = f", {block.group} groups" if block.group > 1 else ""
        lines = [f"{block.num_output} outputs{groups}", _window(block)]
    elif kind == "InnerProduct":
        lines = [f"{layer.inner_product_param.num_output} outputs"]
    elif kind == "Pooling":
        pooling = layer.pooling_param
        kind += f" {pb.PoolingParameter.PoolMethod.Name(pooling.pool)}"
        lines = ["global" if pooling.global_pooling else _window(pooling)]
    elif kind == "Python":
        lines = [f"{layer.python_param.module}.{layer.python_param.layer}"]
    if display_lrm and layer.param:
        lines.append("lr_mult " + ", ".join(f"{spec.lr_mult:g}" for spec in layer.param))
    return [kind, *lines]


def _phases(layer: pb.LayerParameter) -> list[int]:
    """The phases in which some level and stage keep a layer."""
    both = [pb.TRAIN, pb.TEST]
    if layer.include:
        kept = {rule.phase if rule.HasField("phase") else None for rule in layer.include}
        return [phase for phase in both if kept & {phase, None}]
    return [phase for phase in both if pb.NetStateRule(phase=phase) not in list(layer.exclude)]


def _edges(layers: dict[int, pb.LayerParameter], phases: list[int]) -> list[Edge]:
    edges: list[Edge] = []
    for phase in phases:
        writers: dict[str, list[int]] = {}
        unread: dict[str, None] = {}
        for index, layer in layers.items():
            if phase not in _phases(layer):
                continue
            for name in layer.bottom:
                edges += [(writer, name, index) for writer in writers.get(name, ())]
                unread.pop(name, None)
            for name in layer.top:
                rivals = [] if name in layer.bottom else writers.get(name, [])  # of other stages
                writers[name], unread[name] = [*rivals, index], None
        edges += [(writer, name, None) for name in unread for writer in writers[name]]
    return list(dict.fromkeys(edges))


def _boxes(layers: dict[int, pb.LayerParameter], edges: list[Edge]) -> dict[int, int]:
    """For each in-place layer that alone reads what one layer wrote, its chain's first layer."""
    boxes: dict[int, int] = {}
    readers = Counter((writer, blob) for writer, blob, _ in edges)
    writers = Counter(reader for _, _, reader in edges)
    for writer, blob, reader in sorted(edges, key=lambda edge: edge[0]):
        if reader is not None and readers[writer, blob] == writers[reader] == 1:
            before, layer = layers[writer], layers[reader]
            in_place = [*before.top] == [*layer.bottom] == [*layer.top]
            if in_place and before.bottom and _phases(before) == _phases(layer):
                boxes[reader] = boxes.get(writer, writer)
    return boxes


def to_dot(
    caffe_net: NetSource,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
    label_edges: bool = True,
    shapes: Shapes | None = None,
    merge: bool = False,
) -> str:
    """The graph of a NetParameter, prototxt or path in the DOT language.

    Layers are boxes and blobs are arrows. A `phase` of None draws the layers of both. With
    `merge`, a chain of in-place layers is a line in the box before it.
    """
    if rankdir not in DIRECTIONS:
        raise ValueError(f"rankdir must be one of {DIRECTIONS}, not {rankdir!r}")
    net = read_net(caffe_net, types=LAYER_TYPES)
    phases = [pb.TRAIN, pb.TEST] if phase is None else [phase]
    layers = {i: layer for i, layer in enumerate(net.layer) if set(phases) & set(_phases(layer))}
    lines = [
        f"graph [rankdir={rankdir}, label={_quoted(net.name)}, labelloc=t, fontname=Helvetica, "
        "ranksep=0.25, nodesep=0.3, pad=0.2]",
        'node [shape=box, style="filled,rounded", fontname=Helvetica, fontsize=11, height=0.3]',
        'edge [fontname=Helvetica, fontsize=9, color="#555555", arrowsize=0.7]',
    ]
    edges = _edges(layers, phases)
    merged = _boxes(layers, edges) if merge else {}
    chains: dict[int, list[str]] = {}
    for index, first in merged.items():
        chains.setdefault(first, []).append(f"+ {layers[index].type}")
    for index, layer in layers.items():
        if index in merged:
            continue
        text = [layer.name, *_details(layer, display_lrm), " ".join(chains.get(index, ()))]
        if phase is None and len(_phases(layer)) == 1:
            text.append(f"{pb.Phase.Name(_phases(layer)[0])} only")
        fills = [colour for endings, colour in _COLOURS.items() if layer.type.endswith(endings)]
        fill = (*fills, _OTHER_COLOUR)[0]
        lines.append(f'layer{index} [label={_quoted(*text)}, fillcolor="{fill}"]')
    outputs: dict[str, str] = {}
    for writer, blob, reader in edges:
        if reader in merged:
            continue
        writer = merged.get(writer, writer)
        source = layers[writer]
        shape = (shapes or {}).get((source.name, blob))
        text = ["" if blob == source.name or blob in source.bottom or reader is None else blob]
        text.append("" if shape is None else format_shape(shape))
        if reader is None and blob not in outputs:
            outputs[blob] = f"output{len(outputs)}"
            lines.append(f"{outputs[blob]} [label={_quoted(blob)}, shape=ellipse, style=solid]")
        target = outputs[blob] if reader is None else f"layer{reader}"
        padded = [f" {line} " for line in text if line and label_edges]
        lines.append(f"layer{writer} -> {target} [label={_quoted(*padded)}]")
    return "digraph net {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def render(dot: str, ext: str) -> bytes:
    """Lay DOT text out in a format that Graphviz knows, such as "svg", "png" or "pdf"."""
    if ext in ("dot", "gv", "raw"):
        return dot.encode()
    if not ext.isalnum():
        raise FileError("Cannot tell what to draw: end the file's name in .svg, .png or .dot.")
    program = shutil.which("dot")
    if program is None:
        raise MissingExtraError(
            "Drawing a picture needs Graphviz, and its dot program is not on the PATH. Install it "
            "(apt install graphviz, or brew install graphviz), or write a .dot file instead."
        )
    done = subprocess.run([program, f"-T{ext}"], input=dot.encode(), capture_output=True)
    if done.returncode:
        reason = files.decode(done.stderr).partition(" Use one of")[0].strip()
        raise FileError(f"Graphviz cannot draw a .{ext} file ({reason}); try .svg or .png.")
    return done.stdout


def write(dot: str, filename: files.PathLike | bytes) -> None:
    """Render DOT text in the format that a file's extension names."""
    path = Path(os.fsdecode(filename))
    picture = render(dot, path.suffix[1:].lower())
    with files.atomic_path(path) as temporary:
        temporary.write_bytes(picture)


def draw_net(
    caffe_net: NetSource,
    rankdir: str,
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """The contents of a picture of a net. `display_lrm` adds each layer's `lr_mult`."""
    return render(to_dot(caffe_net, rankdir, phase, display_lrm), ext)


def draw_net_to_file(
    caffe_net: NetSource,
    filename: files.PathLike | bytes,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """Write a picture of a net, in the format that the file's extension names."""
    write(to_dot(caffe_net, rankdir, phase, display_lrm), filename)


def get_pydot_graph(
    caffe_net: NetSource,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> "pydot.Dot":
    """The graph as a `pydot.Dot`. Needs the [plot] extra."""
    pydot = import_extra("pydot", "plot", "get_pydot_graph")
    return pydot.graph_from_dot_data(to_dot(caffe_net, rankdir, phase, display_lrm, label_edges))[0]
