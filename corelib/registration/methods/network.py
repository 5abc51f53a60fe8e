"""A trained network."""

import logging
import os
import time
from typing import Any

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import affine_in
from corelib.geometry.field import adopt_field, components_of
from corelib.kernels import cpu_kernels
from corelib.kernels.interface import HOST_KERNELS
from corelib.learned.inference import Prediction, room_for
from corelib.learned.model import Model, load
from corelib.progress import Progress, portion
from corelib.registration.methods import Method
from corelib.registration.pair import ImagePair
from corelib.registration.result import Registration
from corelib.settings.registration import RegistrationSettings
from corelib.training.devices import select_device

_log = logging.getLogger(__name__)


class Network(Method):
    """Masks guide the start and the refinement. The network sees the whole images."""

    has_parameter_file = is_for_one_patient = False

    def __init__(self, settings: RegistrationSettings) -> None:
        super().__init__(settings)
        if not isinstance(model := settings.model, Model | str | os.PathLike):
            raise ChronoRegError(
                f"model must be a model's folder or a corelib.curriculum.Model, not {type(model).__name__}."
            )
        self._model, self._device = model if isinstance(model, Model) else load(model), select_device(settings.device)

    @property
    def params(self) -> dict[str, Any]:
        trained = {name: getattr(self._model.settings, name) for name in ("network", "size", "fold_free")}
        trained |= {"epoch": self._model.description["epoch"], "refine": self.settings.refine}
        return super().params | trained | ({"refinement": self._model.refinement} if self.settings.refine else {})

    @property
    def device(self) -> str:
        return self._device.type

    def register(self, pair: ImagePair, progress: Progress) -> Registration:
        progress(0, "Loading the kernels")
        cpu_kernels().load(HOST_KERNELS)
        with room_for(self._model, grid := pair.fixed.grid, pair.moving.grid, self._device):
            began = time.perf_counter()
            progress(0.3, "Registering")
            fixed, moving = pair.prepared(raw=False)
            found = Prediction(self._model, fixed, moving, self.settings.init, self._device)
            field = found.refined_field(portion(progress, 0.5, 0.95)) if self.settings.refine else found.field()
            field = adopt_field(components_of(field), grid, affine_in(grid.ndim, field.initial_matrix))
            result = self.result(field, found.start.method, time.perf_counter() - began)
            for concern in (*found.concerns(), *(found.refinement_concerns() if self.settings.refine else ())):
                _log.warning("%s", concern)
        progress(1, "Registered")
        return result
