"""Attention within windows."""

from collections.abc import Sequence

from torch import Tensor, nn

from corelib.learned.networks.parts import cropped, padded


def to_windows(stack: Tensor, window: Sequence[int]) -> Tensor:
    """From (batch, channel, z, y, x), padded with zeros, to (batch, windows along z, y and x, token, channel)."""
    tiles = padded(stack, window).unflatten(4, (-1, window[2])).unflatten(3, (-1, window[1]))
    return tiles.unflatten(2, (-1, window[0])).permute(0, 2, 4, 6, 3, 5, 7, 1).flatten(4, 6)


def from_windows(tokens: Tensor, window: Sequence[int], like: Tensor) -> Tensor:
    tiles = tokens.unflatten(4, tuple(window)).permute(0, 7, 1, 4, 2, 5, 3, 6)
    return cropped(tiles.flatten(6, 7).flatten(4, 5).flatten(2, 3), like)


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, bias: Tensor | float = 0.0) -> Tensor:
    """Each is (..., token, channel). Written out, because the fused CUDA kernels limit the number of windows."""
    queries, keys, values = (part.unflatten(-1, (heads, -1)).transpose(-2, -3) for part in (queries, keys, values))
    logits = (queries * queries.shape[-1] ** -0.5) @ keys.transpose(-1, -2) + bias
    return (logits.softmax(-1) @ values).transpose(-2, -3).flatten(-2)


def perceptron(width: int, widening: int) -> nn.Sequential:
    wide = widening * width
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, wide), nn.GELU(), nn.Linear(wide, width))


def per_voxel(layer: nn.Module, stack: Tensor) -> Tensor:
    return layer(stack.movedim(1, -1)).movedim(-1, 1)
