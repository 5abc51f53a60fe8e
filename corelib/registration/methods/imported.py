"""A finished field: another program's, or two of ours composed."""

from typing import Any

from corelib.geometry import DisplacementField
from corelib.progress import Progress
from corelib.registration.methods import Method, Solution
from corelib.registration.pair import ImagePair
from corelib.registration.result import Registration
from corelib.settings.registration import RegistrationSettings


class ImportedField(Method):
    has_parameter_file = False

    def __init__(self, field: DisplacementField, method: str = "imported", **traits: Any) -> None:
        """`traits` are what else is known of the `Registration`."""
        super().__init__(RegistrationSettings())
        self._result = Registration(
            field=field, params={"method": method}, init="fitted", device="cpu", seconds=0.0, **traits
        )

    def register(self, pair: ImagePair, progress: Progress) -> Registration:
        return self._result

    def solve(self, pair: ImagePair, progress: Progress, *, both_ways: bool = False) -> Solution:
        """It has one direction, and suits images that we could not register."""
        return Solution(self, pair, self.register(pair, progress))
