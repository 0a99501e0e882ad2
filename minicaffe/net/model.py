"""A net as its user names it: a definition, the state to read it in, and weights files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from minicaffe.data.classes import Labels, read_names
from minicaffe.files import PathLike, path_list
from minicaffe.layers.base import TEST, Context
from minicaffe.net import run_folder
from minicaffe.net import weights as stored
from minicaffe.net.definition import read_definition, set_state
from minicaffe.net.net import Net
from minicaffe.net.rewrite import joined
from minicaffe.net.settings import set_in_net
from minicaffe.schema import NetSource, pb, source_path


@dataclass(frozen=True)
class Model:
    source: NetSource
    """A prototxt file, its text, or a NetParameter."""
    weights: PathLike | Sequence[PathLike] = ()
    """One file, or several to load in order."""
    phase: int = TEST
    level: int | None = None
    stages: Sequence[str] = ()
    then: NetSource | None = None
    """A second net, whose inputs are blobs of the first."""
    labels: Labels = None
    """The names of the classes. By default they are the net's, or else those in the weights."""
    assignments: Sequence[str] = ()
    """Changes to layers, each as LAYER.FIELD=VALUE."""
    dialect: str | None = None
    """The fork that the definition was written for, where it has two readings."""

    def in_folder(self, net: str) -> "Model":
        """If the source is a run's folder, its file `net` with its weights and class names."""
        if not (self.path and self.path.is_dir()):
            return self
        labels = self.path / run_folder.LABELS
        return replace(
            self,
            source=self.path / net,
            weights=self.weights or self.path / run_folder.WEIGHTS,
            labels=self.labels or (labels if labels.exists() else None),
        )

    @property
    def path(self) -> Path | None:
        """The file that errors name, and that relative paths are tried from."""
        return source_path(self.source)

    @property
    def weight_files(self) -> list[PathLike]:
        return path_list(self.weights)

    @property
    def files(self) -> list[PathLike]:
        """The prototxts and weights."""
        nets = self.path, None if self.then is None else source_path(self.then)
        return [*filter(None, nets), *self.weight_files]

    def definition(self) -> pb.NetParameter:
        """A new NetParameter in the state chosen, with the second net joined on."""
        first = self._read(self.source)
        whole = first if self.then is None else joined(first, self._read(self.then))
        for assignment in self.assignments:
            set_in_net(whole, assignment)
        if self.labels:
            whole.class_name[:] = read_names(self.labels)
        for path in reversed(self.weight_files):
            names = stored.names_for_layers(path, {spec.name for spec in whole.layer})
            whole.class_name[:] = list(whole.class_name or names.classes)
            if names.columns and not whole.columns:
                whole.columns = names.columns
        return whole

    def build(self, definition: pb.NetParameter | None = None, *, serving: bool = False) -> Net:
        """The net with its weights. `definition` is an edited one, to build in place of its own.

        Unless it is only for `serving`, layers that are left without weights are logged.
        """
        definition = self.definition() if definition is None else definition
        state = definition.state
        # The fillers must run: a file need not hold layers such as a bilinear Deconvolution.
        net = Net(
            definition, state.phase, state.level, context=Context(source=self.path, serving=serving)
        )
        paths = self.weight_files
        for number, path in enumerate(paths, 1):
            # One file leaves gaps that the next one fills.
            stored.load(net, path, quiet=serving or number < len(paths))
        return net

    def build_trained(self, part: pb.NetParameter) -> Net:
        """Build an `inference_part`. A layer that needs weights and got none is an error."""
        net = self.build(part, serving=True)
        stored.require_trained(net)
        return net

    def _read(self, source: NetSource) -> pb.NetParameter:
        definition = read_definition(source, dialect=self.dialect)
        set_state(definition, self.phase, self.level, self.stages)
        return definition
