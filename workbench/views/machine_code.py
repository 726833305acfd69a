"""PTX and SASS, as other forms of the stepper's final code."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.backends.machine_code import ptx, sass
from workbench.debugger.traced import Traced
from workbench.passes.manager import Record
from workbench.views.offers import ListingOffer, offers


@offers
def machine_code(trace: Traced, record: Record) -> Iterator[ListingOffer]:
    if record is trace.records[-1] and trace.is_complete and record.ir.target.kind == "gpu":
        yield ListingOffer("PTX", lambda: ptx(trace.program))
        yield ListingOffer("SASS", lambda: sass(trace.program))
