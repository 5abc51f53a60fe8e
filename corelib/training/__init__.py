"""What the trainers share."""

import importlib.util
import sys

from corelib.errors import MissingPackageError
from corelib.settings.packages import LEARNING, install_command

if not all(importlib.util.find_spec(name) for name in LEARNING):
    raise MissingPackageError(
        "Networks need torch and safetensors, the extra 'learn'.",
        f"Run {install_command(sys.executable, LEARNING.values())}",
    )
