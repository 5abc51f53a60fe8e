"""What an RT plan beside a dose says of it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.io.dicom import objects


@dataclass(frozen=True)
class Plan:
    """Each is None unless all that the dose is made of agree on it."""

    fractions: int | None = None
    beams: int | None = None
    isocentre_mm: tuple[float, ...] | None = None


def plan_of(dose: Dataset, neighbours: dict[str, Path]) -> Plan:
    """`neighbours` are files by their UIDs."""
    fractions, beams, isocentres = set[int](), set[int](), set[tuple[float, ...]]()
    with suppress(ChronoRegError), objects.parsing():
        for reference in dose.get("ReferencedRTPlanSequence") or ():
            plan = pydicom.dcmread(neighbours[str(reference.ReferencedSOPInstanceUID)], force=True)
            named = [
                one.ReferencedFractionGroupNumber for one in reference.get("ReferencedFractionGroupSequence") or ()
            ]
            groups = [one for one in plan.FractionGroupSequence if not named or one.FractionGroupNumber in named]
            fractions |= {int(group.get("NumberOfFractionsPlanned") or 0) for group in groups}
            listed = [beam for group in groups for beam in group.get("ReferencedBeamSequence") or ()]
            # Setup fields are listed too, without a meterset.
            beams.add(sum(bool(beam.get("BeamMeterset")) for beam in listed))
            for beam in plan.get("BeamSequence") or plan.get("IonBeamSequence") or ():
                points = beam.get("ControlPointSequence") or beam.get("IonControlPointSequence") or ()
                places = [point.IsocenterPosition for point in points if point.get("IsocenterPosition")]
                isocentres |= {tuple(np.round(np.array(place, float), 1).tolist()) for place in places}
        only = [next(iter(values)) or None if len(values) == 1 else None for values in (fractions, beams)]
        return Plan(only[0], only[1], isocentres.pop() if len(isocentres) == 1 else None)
    return Plan()
