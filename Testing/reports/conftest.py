import pytest

from Testing.browser import CHROMIUM, chromium
from Testing.conftest import needs


@pytest.fixture(scope="package")
def tab():
    needs(CHROMIUM, "Chromium is not installed.")
    with chromium() as opened:
        yield opened
