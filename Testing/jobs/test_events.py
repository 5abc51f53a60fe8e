"""What a host reads while its worker is writing."""

import io
from pathlib import Path

import pytest

from corelib.execution.events import read_events

WRITTEN = b'["started", null]\n["progress", [0.125, "Solving"]]\n["log", "done"]\n'


class Growing(io.FileIO):
    """The rest arrives just after the reader has met the end, as when a write crosses a page."""

    rest = b""

    def _grow(self):
        with io.FileIO(self.name, "a") as file:
            file.write(self.rest)
        self.rest = b""

    def readinto(self, buffer):
        if not (count := super().readinto(buffer)):
            self._grow()
        return count

    def readall(self):
        content = super().readall()
        self._grow()
        return content


@pytest.mark.parametrize("cut", range(0, len(WRITTEN), 5))
def test_a_line_that_is_finished_during_a_read_comes_whole_and_once(tmp_path, monkeypatch, cut):
    (tmp_path / "events.jsonl").write_bytes(WRITTEN[:cut])
    file = Growing(tmp_path / "events.jsonl")
    file.rest = WRITTEN[cut:]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda *_: io.BufferedReader(file))
        first, offset = read_events(tmp_path, 0)
    second, offset = read_events(tmp_path, offset)
    assert first + second == [("started", None), ("progress", [0.125, "Solving"]), ("log", "done")]
    assert offset == len(WRITTEN)
