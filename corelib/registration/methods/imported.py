"""Another program's field."""

from corelib.geometry import DisplacementField
from corelib.progress import Progress
from corelib.registration.methods import Method, Solution
from corelib.registration.pair import ImagePair
from corelib.registration.result import Registration
from corelib.settings.registration import RegistrationSettings


class ImportedField(Method):
    has_parameter_file = False

    def __init__(self, field: DisplacementField) -> None:
        super().__init__(RegistrationSettings())
        self._field = field

    def register(self, pair: ImagePair, progress: Progress) -> Registration:
        return Registration(field=self._field, params={"method": "imported"}, init="fitted", device="cpu", seconds=0.0)

    def solve(self, pair: ImagePair, progress: Progress, *, both_ways: bool = False) -> Solution:
        """It has one direction, and suits images that we could not register."""
        return Solution(self, pair, self.register(pair, progress))
