"""What a net asks of its data, and knows of the data that it was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto


class Target(Enum):
    """What a loss takes a top for."""

    CLASS = auto()
    """One class index a sample."""
    CLASSES = auto()
    """A value for each class, which says whether it is present."""
    VALUES = auto()


@dataclass(frozen=True)
class Needs:
    tops: tuple[str, ...] = ("data", "label")
    class_names: tuple[str, ...] = ()
    columns: str = ""
    """The features in training: a table's column names with commas, or libsvm's FIRST:LAST."""
    width: int = 0
    """The number of features, if the net states it."""
    takes_images: bool = False
    targets: Mapping[str, Target] = field(default_factory=dict)
    outputs: int = 0
    """The number of scores, if the net states it."""
    absent: int = 0
    """The value for a class that a sample lacks."""
    ignored: int | None = None
    """The loss's ignore_label."""
    training: bool = False
    labels_optional: bool = False
    """For running a net: "label" may be missing, or name classes that the net does not have."""

    @property
    def feature_top(self) -> str:
        others = (top for top in self.tops if top not in self.targets and top.lower() != "label")
        return next(others, self.tops[0])

    @property
    def label_tops(self) -> list[str]:
        return [top for top in self.tops if top != self.feature_top]

    def can_lack(self, top: str) -> bool:
        return self.labels_optional and top == "label" != self.feature_top

    def knowing(self, names: Sequence[str]) -> "Needs":
        """With these class names, unless it has some."""
        return replace(self, class_names=self.class_names or tuple(names))
