"""Registration networks, their training and their use. `corelib.curriculum` exports the public names."""

# It says how to install torch.
import corelib.training  # noqa: F401
