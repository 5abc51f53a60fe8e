"""What a report says of its scans, so that it can be signed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from corelib.results.privacy import Patient


@dataclass(frozen=True)
class SignOff:
    """Given to `page` as `sign_off`. Each of `series` has a role, a source, a description, a date and a patient.

    All but the role may be empty. `patient` is None unless it is to be shown; a series names only another one.
    Those who are `hidden` are taken out of all the page's text.
    """

    series: Sequence[Mapping[str, str]] = ()
    patient: Patient | None = None
    hidden: Sequence[Patient] = field(default=(), repr=False)

    @property
    def patient_in_words(self) -> str:
        return in_words(self.patient or {})


def in_words(patient: Patient) -> str:
    forms = {"name": "{}", "id": "ID {}", "birth_date": "born {}"}
    return "; ".join(form.format(patient[key]) for key, form in forms.items() if patient.get(key))
