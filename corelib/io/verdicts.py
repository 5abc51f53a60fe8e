"""A verdict within the files that are made from a field, so that it stays with them wherever they are copied."""

from pathlib import Path

from corelib.results.verdict import GRADES, Verdict

_KEY = "chronoreg_verdict"
NRRD_ROOM = "#" * len(f"{_KEY}:={max(GRADES, key=len)}\n##")
"""A comment in the header of each plain NRRD, which `stamp_result` can fill without moving the voxels."""
_HEADER_BYTES = 4096
# MetaImage cuts off a longer value.
_MOST_IN_HEADER = 250


def described(verdict: Verdict | None, most_bytes: int = _MOST_IN_HEADER) -> str:
    """One line, with as much of the reasons as fits."""
    if not verdict:
        return ""
    # NRRD reads a backslash as an escape, and DICOM as the start of another value.
    text = " ".join(" ".join([f"ChronoReg verdict: {verdict['grade']}.", *verdict["reasons"]]).split())
    line = text.replace("\\", "/").encode(errors="replace")
    return (line if len(line) <= most_bytes else line[: most_bytes - 3] + b"...").decode(errors="ignore")


def verdict_header(verdict: Verdict | None) -> dict[str, str]:
    """For NRRD and MetaImage."""
    return {_KEY: verdict["grade"], f"{_KEY}_text": described(verdict)} if verdict else {}


def stamp_result(folder: Path, verdict: Verdict) -> None:
    """Put the grade into the NRRD files of a draft, which were written before it was known."""
    line = f"{_KEY}:={verdict['grade']}\n".ljust(len(NRRD_ROOM), "#")
    for path in folder.glob("*.nrrd"):
        with path.open("r+b") as file:
            if (place := file.read(_HEADER_BYTES).partition(b"\n\n")[0].find(NRRD_ROOM.encode())) >= 0:
                file.seek(place)
                file.write(line.encode())
