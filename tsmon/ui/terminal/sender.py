"""Sends the newest frame as soon as the terminal can take it. Frames that come before then are skipped."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from tsmon.present.capabilities import Capabilities
from tsmon.ui.terminal.painter import Row
from tsmon.ui.terminal.tty import Terminal


class FrameSender:
    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self._waiting: tuple[Sequence[Row], Capabilities] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def send(self, rows: Sequence[Row], capabilities: Capabilities) -> None:
        self._waiting = rows, capabilities
        self._try()

    def answered(self) -> None:
        """The terminal has confirmed what was sent before."""
        self.terminal.answered()
        self._try()

    def _try(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._waiting is None:
            return
        if delay := self.terminal.pacer.delay(time.monotonic()):
            self._timer = asyncio.get_running_loop().call_later(delay, self._try)
        else:
            self.terminal.show(*self._waiting)
            self._waiting = None
