"""Reading and writing images, fields and landmarks. RAS coordinates end here."""

from typing import TYPE_CHECKING

from corelib.lazy import lazy_names

if TYPE_CHECKING:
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

# On first use, so that taking a nibabel image does not load SimpleITK.
if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {
            "io.images.pictures": "read_image",
            "io.images.volumes": "read_volume write_volume",
            "io.landmarks": "read_landmarks write_landmarks",
            "io.tables.cohorts": "read_cohort",
            "io.tables.visits": "read_visits",
            "io.transforms.fields": "read_field write_field",
        },
    )
