"""Reading and writing images, fields and landmarks. RAS coordinates end here."""

from corelib.io.cohorts import read_cohort
from corelib.io.fields import read_field, write_field
from corelib.io.landmarks import read_landmarks, write_landmarks
from corelib.io.pictures import read_image
from corelib.io.visits import read_visits
from corelib.io.volumes import read_volume, write_volume

__all__ = [
    "read_cohort",
    "read_field",
    "read_image",
    "read_landmarks",
    "read_visits",
    "read_volume",
    "write_field",
    "write_landmarks",
    "write_volume",
]
