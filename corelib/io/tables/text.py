"""The text of a table or a list of points."""

import re
from pathlib import Path

_SEPARATORS = re.compile(r"[,;\t|]")


def read_table_text(path: Path) -> str:
    """UTF-8. A letter of another encoding stays apart from the others, as \\xe9."""
    text = path.read_bytes().decode("utf-8-sig", errors="backslashreplace")
    if "\n" not in text:
        return text.replace("\r", "\n")
    return "\n".join(_mended(line.strip("\r")) for line in text.split("\n"))


def _mended(line: str) -> str:
    """A carriage return ends a line where it leaves whole rows, and is otherwise a stray within a cell."""
    if "\r" not in line:
        return line
    counts = [len(_SEPARATORS.findall(part)) for part in line.split("\r")]
    are_rows = counts.count(max(counts)) > 1 or (line.startswith("#") and not counts[0])
    return line.replace("\r", "\n" if are_rows else " ")
