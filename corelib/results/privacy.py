"""Keeping patients out of text that others wrote: descriptions, the names of files and folders, and messages."""

import re
from collections.abc import Iterator, Mapping, Sequence

Patient = Mapping[str, str]
"""What is known of `name`, `id` and `birth_date`, which is as 1950-03-21."""

_GAP = "…"
# Shorter ones would be found in any text, and a short number in any table.
_SHORTEST_NAME, _SHORTEST_CODE, _SHORTEST_NUMBER = 2, 4, 6
_LETTER, _SIGN = r"[^\W\d_]", r"[^\W_]"
_LABEL = re.compile(rf"(?<!\w)'[^']+'|(?<!\S)(?=\S*{_LETTER})\S*(?:[/\\]|\.{_LETTER}|\d{{3}})\S*")
# A folder's name may have spaces. A message's path usually ends at a colon.
_PATH = re.compile(
    r"""(?<![^\s('"])(?:[A-Za-z]:|~|\\)?[/\\](?=[^\s\d]|\d+[/\\])(?:[^/\\:]{0,80}[^/\\:\s][/\\])*"""
    r"""([^/\\:]{1,80}(?=: )|[^\s'")]*)"""
)
_FILE = re.compile(r"\.(?!dcm|dicom|ima\b)[a-z]{2,5}\b")


def without_patients(label: str, patients: Sequence[Patient]) -> str:
    """With an ellipsis for each word of their names, and for their IDs and birth dates."""
    return _without(label, [pattern for patient in patients for pattern in _patterns(patient, is_label=True)])


def discreet(text: str, patients: Sequence[Patient]) -> str:
    """Without the folders of paths, and without the patients.

    A patient may be called Long or Good, so one word of a name counts only in quotes, and in what may be a file's name.
    """
    text = _PATH.sub(lambda path: path[1] if _FILE.search(path[1]) else _GAP, text)
    if not patients:
        return text
    text = _without(text, [pattern for patient in patients for pattern in _patterns(patient, is_label=False)])
    return _LABEL.sub(lambda label: without_patients(label[0], patients), text)


def _without(text: str, patterns: Sequence[str]) -> str:
    return re.sub("|".join(patterns), _GAP, text, flags=re.IGNORECASE) if patterns else text


def _patterns(patient: Patient, *, is_label: bool) -> Iterator[str]:
    # A part with a digit, as in "Lung-CT-007", is a code. Its words are no names.
    parts = re.split(r"[,\s]+", patient.get("name", ""))
    codes = [part for part in parts if re.search(r"\d", part)]
    # An ID's number is often written without its letters.
    for code in (patient.get("id", ""), *codes, *re.findall(r"\d+", patient.get("id", ""))):
        if len(signs := re.findall(_SIGN, code)) < _SHORTEST_CODE:
            continue
        if is_label:
            yield r"[\W_]?".join(signs)
        elif len(signs) >= _SHORTEST_NUMBER and re.search(r"\d", code):
            yield re.escape(code)
    if is_label and (born := patient.get("birth_date")):
        year, month, day = born.split("-")
        yield from (r"\D?".join(order) for order in ((year, month, day), (day, month, year), (month, day, year)))
    if words := re.findall(rf"{_SIGN}{{{_SHORTEST_NAME},}}", " ".join(part for part in parts if part not in codes)):
        word = f"(?:{'|'.join(sorted(words, key=len, reverse=True))})"
        yield rf"(?<!{_LETTER}){word}(?:[\W_]{{0,2}}{word}){'*' if is_label else '+'}(?!{_LETTER})"
