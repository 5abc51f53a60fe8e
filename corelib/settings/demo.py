"""What the demo generates."""

from dataclasses import dataclass

from corelib.settings.declaring import Settings, choice, optional_number


@dataclass(frozen=True, kw_only=True)
class DemoSettings(Settings):
    kind: str = choice(
        "pair",
        ["pair", "4dct", "course", "visits", "atlases"],
        "Two scans, a 4DCT, a course of five fractions, three visits, or an organ with six atlases.",
    )
    spacing_mm: float | None = optional_number(
        1.0, 8, "The size of the voxels. By default 2 x 2 x 2.5 mm, and 2 for the organ."
    )
