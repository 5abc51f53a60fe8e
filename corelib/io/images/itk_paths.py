"""Paths for SimpleITK. It hands them over in UTF-8, which Windows takes for its own code page."""

import ctypes
import locale
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from corelib.files import checked_path

_LOCALE = threading.RLock()


@contextmanager
def itk_name(path: Path) -> Iterator[str]:
    """Valid within the block. The path's folder must exist."""
    name = str(checked_path(path))
    if sys.platform == "win32" and not name.isascii():
        # The locale reaches the C library, but not TIFF's own calls. A short name does, where the drive keeps them.
        short = ctypes.create_unicode_buffer(2**15)
        ctypes.windll.kernel32.GetShortPathNameW(str(path.parent), short, len(short))
        with _LOCALE:
            before = locale.setlocale(locale.LC_CTYPE)
            locale.setlocale(locale.LC_CTYPE, ".UTF8")
            try:
                yield str(Path(short.value or path.parent, path.name))
            finally:
                # Python cannot set a locale whose own name has an accent.
                with suppress(locale.Error):
                    locale.setlocale(locale.LC_CTYPE, before)
    else:
        yield name
