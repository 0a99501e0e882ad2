"""A confusion matrix as a picture."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.errors import FileError, import_extra
from minicaffe.reports.text import plain
from minicaffe.solver.confusion import Confusion

_MOST_COUNTED, _MOST_NAMED, _MOST_CELLS = 25, 50, 200  # along one side


def check_picture(path: files.PathLike) -> None:
    """Raise whatever would keep the picture from being written."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf") or Path(path).is_dir():
        raise FileError(f'cannot write "{path}"; name a file that ends in .png, .svg or .pdf')
    import_extra("matplotlib", "plot", "A picture")
    files.ensure_writable(Path(path).parent)


def draw_confusion(found: Confusion, names: Sequence[str], path: files.PathLike) -> None:
    """Shade each cell by its share of its row. Very many classes share cells."""
    check_picture(path)
    from matplotlib import rc_context
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

    classes, group = found.classes, -(-found.classes // _MOST_CELLS)
    counts = found.matrix(-(-classes // group))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    inches, edge = min(3.5 + 0.3 * classes, 11), classes - 0.5
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It is drawn as a box.
        figure = Figure(figsize=(inches + 1, inches), dpi=130, layout="constrained")
        axes = figure.subplots()
        image = axes.imshow(
            shares,
            cmap="Blues",
            norm=PowerNorm(0.5, 0, 1),  # Rare mistakes stay visible.
            interpolation="nearest",
            extent=(-0.5, edge, edge, -0.5),
        )
        figure.colorbar(image, shrink=0.7, label="Share of the row")
        pooled = f"\nabout {group} classes to a cell" if group > 1 else ""
        title = f"Accuracy {found.accuracy:.4f} on {found.labelled.sum():,} labels{pooled}"
        axes.set(title=title, xlabel="Prediction", ylabel="Label")
        if classes <= _MOST_NAMED:
            shown = [plain(name).replace("\n", " ") for name in names]
            shown = [name if len(name) <= 24 else f"{name[:21]}..." for name in shown]
            axes.set_xticks(range(classes), shown, rotation=45, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(classes), shown)
        for (row, column), count in found.pairs.items() if classes <= _MOST_COUNTED else ():
            colour = "white" if shares[row, column] > 0.4 else "black"
            axes.text(column, row, _short(count), color=colour, ha="center", va="center", size=8)
        with files.atomic_path(path) as temporary:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower(), bbox_inches="tight")


def _short(count: int) -> str:
    """At most four characters, which fit a cell."""
    for unit in ("", "k", "M"):
        if count < (1000 if unit else 10000):
            return f"{count}{unit}"
        count = round(count / 1000)
    return f"{count}G"
