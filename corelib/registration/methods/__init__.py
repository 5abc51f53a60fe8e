"""What every registration method offers. Its parameters, in `settings.flow`, name its class."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from corelib.geometry import DisplacementField
from corelib.geometry.arrays import Doubles
from corelib.kernels import Kernels, cpu_kernels
from corelib.progress import Progress
from corelib.registration.device_copies import DeviceCopies
from corelib.registration.pair import ImagePair, check_grids
from corelib.registration.result import Registration
from corelib.settings.flow import parameter_values
from corelib.settings.registration import RegistrationSettings

Reverse = Callable[[Progress], DisplacementField]
"""Registers the fixed image to the moving one. It is called at most once."""


@dataclass(frozen=True)
class Solution:
    """A registration, with what its assessment must know. Landmarks that it saw count only by `held_out_mm`."""

    method: "Method"
    pair: ImagePair
    result: Registration
    reverse: Reverse | None = None
    saw_landmarks: bool = False
    held_out_mm: Doubles | None = None
    copies: DeviceCopies | None = None


class Method(ABC):
    """A new method needs only `register`."""

    has_parameter_file = True
    is_for_one_patient = True
    takes_start_matrix = False
    """Otherwise the moving image is moved by the user's matrix first."""

    def __init__(self, settings: RegistrationSettings) -> None:
        self.settings = settings

    @abstractmethod
    def register(self, pair: ImagePair, progress: Progress) -> Registration: ...

    def solve(self, pair: ImagePair, progress: Progress, *, both_ways: bool = False) -> Solution:
        check_grids(pair.fixed.grid, pair.moving.grid)
        if pair.start is not None or pair.guides:
            from corelib.registration.steering import steered

            return steered(self, pair, progress, both_ways=both_ways)
        if both_ways:
            solution = self.solve_reversibly(pair, progress)
            return solution if solution.result.supported else replace(solution, reverse=None)
        return Solution(self, pair, self.register(pair, progress))

    def register_from_guess(self, pair: ImagePair, guess: DisplacementField | None, progress: Progress) -> Registration:
        """`guess` is the field of a like pair with the same fixed image. A method need not use it."""
        return self.register(pair, progress)

    def solve_reversibly(self, pair: ImagePair, progress: Progress) -> Solution:
        return Solution(self, pair, self.register(pair, progress), self.reverse(pair))

    def reverse(self, pair: ImagePair) -> Reverse:
        return lambda progress: self.register(pair.swapped(), progress).field

    def getting_ready(self) -> AbstractContextManager[None]:
        """What can be done while the images are read."""
        return nullcontext()

    @property
    def params(self) -> dict[str, Any]:
        return parameter_values(self.settings.parameters)

    @cached_property
    def kernels(self) -> Kernels:
        """For its checks."""
        return cpu_kernels()

    @property
    def device(self) -> str:
        return "cpu"

    def result(self, field: DisplacementField, init: str, seconds: float) -> Registration:
        return Registration(field=field, params=self.params, init=init, device=self.device, seconds=seconds)


def method_of(settings: RegistrationSettings) -> Method:
    return pkgutil.resolve_name(settings.parameters.implementation)(settings)
