"""One program of a trace, with what its pass had to say."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from workbench.debugger.traced import as_on_hardware
from workbench.ir.diff import Diff
from workbench.ir.module import Module
from workbench.ir.text.printer import text_of
from workbench.passes.notes import Remark, Step

if TYPE_CHECKING:
    from workbench.debugger.execution import Execution
    from workbench.debugger.profile import Profile
    from workbench.simulator import Run
    from workbench.trace import Trace


class Snapshot:
    """The program after one pass. As a cell's last line, it shows the stepper at that pass."""

    def __init__(self, trace: Trace, index: int) -> None:
        self._trace, self._index, self._record = trace, index, trace.records[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self._trace, self._index)

    @property
    def name(self) -> str:
        """The name of the pass, or "input"."""
        return self._record.name

    @property
    def ir(self) -> Module:
        """The module itself."""
        return self._record.ir

    @property
    def text(self) -> str:
        """The module as text, which `wb.parse` reads back."""
        return text_of(self._record.lines)

    @property
    def diff(self) -> Diff:
        """What the pass changed."""
        return self._record.diff

    @property
    def remarks(self) -> list[Remark]:
        """What the pass decided, and why."""
        return list(self._record.remarks)

    @property
    def steps(self) -> list[Step]:
        """The pass's decisions one by one, with the isl objects or layouts behind each."""
        return list(self._record.steps)

    def run(self, *arrays: Any) -> Run:
        """Simulate this snapshot with every check on. Outputs are written in place."""
        from workbench.debugger.progress import progress_bar
        from workbench.simulator import simulate

        with progress_bar() as progress:
            return simulate(self._as_run, arrays, progress)

    def profile(self, *arrays: Any, exact: bool = False) -> Profile:
        """What each line costs, on copies of the arrays or on made-up ones. Unless `exact`, a large grid is sampled."""
        from workbench.debugger.profile import profile

        return profile(self.ir, arrays, exact)

    def debug(self, *arrays: Any, block: int | tuple[int, ...] = 0, kernel: int = 0) -> Execution:
        """Step through one block, forwards and backwards, on copies of the arrays or on made-up ones."""
        from workbench.debugger.execution import Execution

        return Execution(self._as_run, arrays, block, kernel)

    @property
    def _as_run(self) -> Module:
        is_final = self._trace.is_complete and self._index == len(self._trace) - 1
        return as_on_hardware(self.ir) if is_final else self.ir

    def __repr__(self) -> str:
        return self.text

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return self._trace.stepper(self._index)._repr_mimebundle_()
