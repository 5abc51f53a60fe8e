"""Gathering what a signed report says of its scans."""

from collections.abc import Mapping
from typing import Any

from corelib.reports.sign_off import SignOff


def sign_off(images: Mapping[str, Mapping[str, Any]], *, show_patient: bool) -> SignOff:
    """`images` are entries of result.json by their roles, such as "Planning CT". The first is the patient's."""
    return SignOff([{"role": role} for role in images])
