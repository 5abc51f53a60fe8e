"""Registering one atlas, with optical flow or a network."""

import logging
import threading
from contextlib import suppress
from dataclasses import replace

from corelib.alignment import find_start
from corelib.alignment.search import unheard
from corelib.atlases.atlas import Atlas
from corelib.atlases.judging import USUAL_MATCH
from corelib.atlases.propagating import Propagated, Shelf
from corelib.atlases.target import Target
from corelib.errors import ChronoRegError
from corelib.geometry.arrays import affine_in
from corelib.progress import Progress, portion
from corelib.registration.methods import Method, method_of
from corelib.registration.pair import ImagePair, check_grids
from corelib.settings.segmentation import SegmentSettings

_networks_log = logging.getLogger("corelib.registration.methods.network")


def propagated(name: str, atlas: Atlas, target: Target, method: Method, shelf: Shelf, progress: Progress) -> Propagated:
    check_grids(target.image.grid, atlas.image.grid)
    with unheard():
        return (_by_flow if method.settings.model is None else _by_network)(
            name, atlas, target, method, shelf, progress
        )


def _by_flow(name: str, atlas: Atlas, target: Target, flow: Method, shelf: Shelf, progress: Progress) -> Propagated:
    """Subjects differ too much for the search of a start to be sure, so it is tried only if the plain start fails."""
    pair, found = ImagePair(target.image, atlas.image), list[Propagated]()

    def attempt(given: ImagePair, progress: Progress) -> None:
        found.append(Propagated(f"{name} {len(found)}", atlas, flow.register(given, progress).field, target, shelf))

    if flow.settings.init == "affine":
        with suppress(ChronoRegError):
            fixed, moving = pair.prepared(raw=False)
            start = find_start(fixed, moving, "auto", auto_affine=True, search=False)
            attempt(replace(pair, start=affine_in(target.image.grid.ndim, start.matrix)), portion(progress, 0, 0.8))
    if not found:
        attempt(pair, progress)
    elif found[0].match < USUAL_MATCH:
        with suppress(ChronoRegError):
            attempt(pair, portion(progress, 0.8, 1))
    return max(found, key=lambda own: own.match)


def _by_network(
    name: str, atlas: Atlas, target: Target, network: Method, shelf: Shelf, progress: Progress
) -> Propagated:
    """One that learned from labels matches little detail, so then the flow tells if the atlas resembles the image."""
    warned_threads = set[int | None]()

    def note(record: logging.LogRecord) -> bool:
        warned_threads.add(record.thread)
        return True

    _networks_log.addFilter(note)
    try:
        field = network.register(ImagePair(target.image, atlas.image), portion(progress, 0, 0.8)).field
    finally:
        _networks_log.removeFilter(note)
    found = Propagated(name, atlas, field, target, shelf)
    found.is_doubted = threading.get_ident() in warned_threads
    if found.match < USUAL_MATCH:
        # The network's GPU need not have CuPy.
        flow = method_of(SegmentSettings(device="cpu" if network.device == "cpu" else "auto").registration())
        with suppress(ChronoRegError):
            found.match = max(found.match, _by_flow(name, atlas, target, flow, {}, portion(progress, 0.8, 1)).match)
    return found
