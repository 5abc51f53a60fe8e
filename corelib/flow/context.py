"""What a flow may reuse or leave out when it is one of many trials on the same pair."""

import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from corelib.geometry.arrays import Doubles
from corelib.kernels.interface import Made, Stack

# The finest features are made beside the coarse levels.
_KEEPING = threading.Lock()


@dataclass(frozen=True, eq=False)
class SolverContext:
    """The defaults take none. One instance serves one pair.

    `spare_bytes` may hold pyramids and features for later flows. With `focus_mm`, the finest levels are matched only
    round those points. With `rough`, the solves stop at about a hundredth of a millimetre.
    With `hasty`, the finest levels are linearised for only every second warp, which costs a few hundredths.
    """

    spare_bytes: float = 0
    focus_mm: Doubles | None = None
    rough: bool = False
    hasty: bool = False
    _kept: dict[Hashable, tuple[Any, int]] = field(default_factory=dict, init=False, repr=False)
    _handed_over: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def swapped(self) -> "SolverContext":
        """For one flow of the pair the other way round, on the same grid and unmoved. This one keeps nothing."""
        other = SolverContext()
        while self._kept:
            key, (made, _) = self._kept.popitem()
            other._handed_over[key] = replace(made, fixed=made.moving, moving=made.fixed)
        return other

    def shared(self, key: Hashable, make: Callable[[], Made], stacks: Callable[[Made], Iterable[Stack | None]]) -> Made:
        """What `make` returns, kept for as long as its stacks fit. What was used longest ago goes first."""
        if key in self._handed_over:
            return self._handed_over.pop(key)
        with _KEEPING:
            kept = self._kept.pop(key, None)
        made = kept[0] if kept else make()
        with _KEEPING:
            self._kept[key] = made, sum(stack.nbytes for stack in stacks(made) if stack is not None)
            while sum(size for _, size in self._kept.values()) > self.spare_bytes:
                del self._kept[next(iter(self._kept))]
        return made
