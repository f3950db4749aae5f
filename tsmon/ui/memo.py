"""Keeps what the last frame worked out, so that the next pays only for what changed."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """One result for each name. Unlike an LRU cache, it holds on to no old version of a long run."""

    def __init__(self) -> None:
        self._current: dict[Hashable, tuple[object, Any]] = {}
        self._earlier: dict[Hashable, tuple[object, Any]] = {}

    def __call__(self, name: Hashable, inputs: object, make: Callable[[], T]) -> T:
        entry = self._current.get(name) or self._earlier.pop(name, None)
        result: T = entry[1] if entry and entry[0] == inputs else make()
        self._current[name] = (inputs, result)
        return result

    def sweep(self) -> None:
        """Drop what has not been asked for since the last sweep."""
        self._earlier, self._current = self._current, {}
