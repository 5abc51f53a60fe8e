"""The settings of measuring one patient's change."""

from dataclasses import dataclass

from corelib.settings.declaring import Settings, like
from corelib.settings.registration import RegistrationSettings


@dataclass(frozen=True, kw_only=True)
class TrackSettings(Settings):
    device: str = like(RegistrationSettings, "device")
