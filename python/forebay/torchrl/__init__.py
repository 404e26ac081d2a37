"""A table in the place of a TorchRL script's replay buffer."""

try:
    import torchrl  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"forebay.torchrl needs {error.name}: pip install 'forebay[torchrl]'", name=error.name
    ) from error

from forebay.torchrl._buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
