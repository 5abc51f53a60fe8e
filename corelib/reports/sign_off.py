"""What a report says of its scans, so that it can be signed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class SignOff:
    """Given to `page` as `sign_off`. Each of `series` has a role, and where known a description and a date."""

    series: Sequence[Mapping[str, str]]
    patient: Mapping[str, str] | None = None
