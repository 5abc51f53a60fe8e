"""ChronoReg and its peers, behind one interface.

Each method is given the fixed and moving volumes, and returns a function that gives the field, and the
seconds of its solve, so that converting a field for scoring costs neither time nor memory. Peers get
the pair clipped at -1024 and, if it has one contrast, with centres matched; that preparation is not in their time.
ChronoReg gets the pair as stored, is not told its kind, and its time includes its own preparation and alignment.
"""

import importlib.util
import time
from functools import partial

import numpy as np

import corelib
from corelib.geometry.arrays import affine
from corelib.geometry.grid import grid_from_affine
from corelib.settings.flow import PRESETS
from Testing.benchmarks import peers

_AIR_HU = -1024

PEERS = {
    "demons": (peers.demons, "SimpleITK"),
    "elastix": (peers.elastix, "itk"),
    "ants": (peers.ants, "ants"),
    "convexadam": (peers.convexadam, "convexAdam"),
}
NAMES = (*PRESETS, *PEERS)


def chronoreg(fixed, moving, *, preset, device):
    result = corelib.register(fixed, moving, preset=preset, device=device)
    return lambda: result.field, result.seconds


def ready_peer(name, kind, fixed, moving):
    """Its solve, along the fixed grid's own axes; and the shift that it starts from."""
    from corelib.io.images.itk_images import to_itk

    shift = (moving.grid.centre_mm - fixed.grid.centre_mm) * (kind in (peers.LUNG, peers.ONE_CONTRAST))
    images = []
    for volume, offset in ((fixed, 0), (moving, shift)):
        to_axes = np.linalg.inv(affine(fixed.grid.direction, fixed.grid.origin_mm + offset))
        grid = grid_from_affine(volume.grid.shape, np.round(to_axes @ volume.grid.index_to_world, 9))
        images.append(to_itk(np.maximum(volume.array.astype(np.float32), _AIR_HU), grid))
    return PEERS[name][0](*images, kind), shift


def _peer(name, kind, fixed, moving):
    solve, shift = ready_peer(name, kind, fixed, moving)
    began = time.perf_counter()
    vectors = solve()
    seconds = time.perf_counter() - began
    return lambda: corelib.DisplacementField(vectors() @ fixed.grid.direction.T + shift, fixed.grid), seconds


def is_installed(name):
    return name not in PEERS or importlib.util.find_spec(PEERS[name][1]) is not None


def suits(name, kind):
    """These two compare brightness itself."""
    return kind != peers.TWO_CONTRASTS or name not in ("demons", "paper")


def method(name, device, kind=peers.LUNG):
    return partial(_peer, name, kind) if name in PEERS else partial(chronoreg, preset=name, device=device)
