"""One operation as data: its name, and the arrays that it reads and writes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from minicaffe.ops.array import Array, Operand
from minicaffe.ops.view import View


@dataclass(slots=True, eq=False)
class Op:
    """A call of the `Ops` method `name`. A provider's function of that name takes `arguments`."""

    name: str
    inputs: tuple[Operand | None, ...]
    outputs: tuple[Array | None, ...] = ()
    """Overwritten whole, whatever they held."""
    totals: tuple[Array, ...] = ()
    """Both read and written: added to, or changed in part."""
    settings: tuple[object, ...] = ()
    blame: Callable[[BaseException], BaseException] | None = None
    """Puts the name of the layer that the operation came from into an error."""
    on_failure: tuple["Op", ...] = ()
    """What to do if the program stops here."""

    @property
    def can_fail(self) -> bool:
        """Whether it may raise, and so let the user see the blobs as they are at that moment."""
        return self.name in ("check", "host")

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.inputs + self.outputs + self.totals + self.settings

    def on(self, convert: Callable[[Operand | None], Operand | None]) -> "Op":
        """The same operation on what `convert` makes of each input, output and total."""
        groups = [tuple(map(convert, group)) for group in (self.inputs, self.outputs, self.totals)]
        inputs, outputs, totals = cast("list[tuple[Array, ...]]", groups)
        return Op(self.name, inputs, outputs, totals, self.settings, self.blame)

    def blamed(self, error: BaseException) -> BaseException:
        return self.blame(error) if self.blame else error

    def fault(self) -> BaseException:
        """What to raise for a check that has failed."""
        return self.blamed(cast(Callable[[], Exception], self.settings[0])())

    def reads(self) -> list[View]:
        return [each for each in self.inputs + self.totals if type(each) is View]

    def writes(self) -> list[View]:
        return [each for each in self.outputs + self.totals if type(each) is View]

    def views(self) -> list[View]:
        return [each for each in self.inputs + self.outputs + self.totals if type(each) is View]
