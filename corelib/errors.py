"""The error that users see."""


class ChronoRegError(ValueError):
    """A problem that the user can mend. The message names the input, the cause and the remedy."""
