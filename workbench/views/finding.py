"""Finds one of the stepper's pictures in a trace, so that it can be shown by itself."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from workbench.debugger.traced import Traced
from workbench.ir.errors import Error, one_of
from workbench.views.offers import PROVIDERS, PictureOffer
from workbench.views.pictures import picture_of, register_views
from workbench.views.registry import answer


def find_picture(trace: Traced, tab: str, title: str | None) -> PictureOffer:
    """The latest picture under `tab`, with that `title` if one is given."""
    if not hasattr(trace, "records"):
        raise Error(f"Only a trace has tabs, and this is a {type(trace).__name__}.", "wb.show(it), with no tab.")
    seen: dict[str, list[str]] = {}
    for offer in _pictures(trace):
        if offer.tab == tab and title in (None, offer.title):
            return offer
        seen.setdefault(offer.tab, []).append(offer.title)
    if tab in seen:
        raise Error(f"The tab {tab} has no picture called {title!r}.", one_of(title, dict.fromkeys(seen[tab])))
    raise Error(f"This trace has no tab {tab!r}.", one_of(tab, seen) if seen else "a program with tiles or a schedule.")


def _pictures(trace: Traced) -> Iterator[PictureOffer]:
    """Every picture, latest first. Those of steps come last, since each must be computed just to learn its tab."""
    register_views()
    for record in reversed(trace.records):
        offered = (offer for provider in PROVIDERS for offer in provider(trace, record))
        yield from (offer for offer in offered if isinstance(offer, PictureOffer))
    figures = {id(step.figure): step.figure for record in trace.records for step in record.steps}
    for figure in reversed([figure for figure in figures.values() if figure is not None]):
        picture = picture_of(figure)
        yield PictureOffer(picture.get("tab", ""), picture["title"], functools.partial(answer, figure))
