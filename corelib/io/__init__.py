"""Reading and writing images, fields and landmarks. RAS coordinates end here."""

from corelib.io.images.pictures import read_image
from corelib.io.images.volumes import read_volume, write_volume
from corelib.io.landmarks import read_landmarks, write_landmarks
from corelib.io.tables.cohorts import read_cohort
from corelib.io.tables.visits import read_visits
from corelib.io.transforms.fields import read_field, write_field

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
