"""A job's images and fields on its device, so that its checks neither prepare nor transfer them again."""

from typing import Any

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.field import components_of
from corelib.kernels import Kernels, Stack
from corelib.preprocessing.cone_beam import within_field_of_view
from corelib.preprocessing.intensities import prepared
from corelib.preprocessing.prepared_image import PreparedImage


class DeviceCopies:
    """Each is made when it is first asked for. They are found by their originals, which never change."""

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        # An original is held too, so that nothing else gets its id.
        self._copies: dict[tuple[int, ...], tuple[Any, object]] = {}

    def image(self, volume: Volume, mask: Volume | None, role: str) -> PreparedImage:
        """Scaled, and within a CBCT's field of view."""
        if (id(volume), id(mask)) not in self._copies:
            image = prepared(volume, mask, role, raw=False, kernels=self.kernels)
            self.keep_image(volume, mask, within_field_of_view(image, volume, self.kernels))
        return self._copies[id(volume), id(mask)][0]

    def components(self, field: DisplacementField) -> Stack:
        if (id(field),) not in self._copies:
            self.keep_components(field, self.kernels.upload(components_of(field)))
        return self._copies[id(field),][0]

    def keep_image(self, volume: Volume, mask: Volume | None, image: PreparedImage) -> None:
        self._copies[id(volume), id(mask)] = image, (volume, mask)

    def keep_components(self, field: DisplacementField, components: Stack) -> None:
        self._copies[id(field),] = components, field

    def clear(self) -> None:
        self._copies.clear()
