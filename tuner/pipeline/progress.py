"""What a command is doing, and how much of its time is left."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Progress:
    on_change: Callable[["Progress"], None] = lambda progress: None
    label: str = "surveying"
    _began: float = field(default_factory=time.monotonic)
    _ends: float | None = None

    def on_phase(self, label: str) -> None:
        self.label = label
        self.on_change(self)

    def expect(self, left_s: float) -> None:
        self._ends = time.monotonic() + left_s

    @property
    def left_s(self) -> float:
        """At most: a command stops early once all is clear."""
        return max(0.0, self._ends - time.monotonic()) if self._ends else 0.0

    @property
    def share(self) -> float:
        """Of the time, from 0 to 1."""
        return 1 - self.left_s / max(self._ends - self._began, 1e-3) if self._ends else 0.0
