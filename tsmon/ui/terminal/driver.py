"""Connects Textual to a `Terminal`.

Textual's own driver spins when the link drops, dies of one invalid byte, takes 100 ms over Esc and
wakes ten times a second. This one sleeps in the event loop until there is input or a signal.
"""

from __future__ import annotations

import asyncio
import os
import signal
import time
from collections.abc import Sequence
from typing import Any

from textual import events
from textual.app import App
from textual.driver import Driver
from textual.message import Message

from tsmon.present.capabilities import Capabilities
from tsmon.ui.terminal.input import InputDecoder, deliver
from tsmon.ui.terminal.painter import FrameRow
from tsmon.ui.terminal.tty import INPUT, Terminal

_FATAL = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class FrameSender:
    """Sends the newest frame as soon as the terminal can take it, and skips those before it."""

    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self._waiting: tuple[Sequence[FrameRow], Capabilities] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def send(self, rows: Sequence[FrameRow], capabilities: Capabilities) -> None:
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


class TerminalDriver(Driver):
    """The terminal is already taken over when this starts, and is handed back by whoever took it."""

    def __init__(self, sender: FrameSender, app: App[Any], **_: object) -> None:
        super().__init__(app, size=sender.terminal.size)
        self.app, self.sender = app, sender
        self.loop = asyncio.get_running_loop()
        self._decoder = InputDecoder()
        self._escape_timer: asyncio.TimerHandle | None = None
        self._inbox: asyncio.Queue[Message] = asyncio.Queue()

    def write(self, data: str) -> None:
        """What Textual sends of its own accord, such as the mouse pointer's shape, is not wanted."""

    def start_application_mode(self) -> None:
        self._delivering = self.loop.create_task(self._deliver())
        self.loop.add_reader(INPUT, self._read)
        for number in _FATAL:
            self.loop.add_signal_handler(number, self._end, number)
        self.loop.add_signal_handler(signal.SIGTSTP, self.app.call_later, self.app.run_action, "suspend")
        self.loop.add_signal_handler(signal.SIGWINCH, self.app.call_later, self.app.run_action, "redraw")
        self.app.post_message(events.Resize.from_dimensions(self.sender.terminal.size, None))

    def disable_input(self) -> None:
        self.loop.remove_reader(INPUT)

    def stop_application_mode(self) -> None:
        self.disable_input()
        self._delivering.cancel()
        for number in (*_FATAL, signal.SIGTSTP, signal.SIGWINCH):
            self.loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)  # so that a second signal cannot stop the clean-up

    def _end(self, number: int) -> None:
        self.disable_input()
        self.app.exit(return_code=128 + number)

    def _read(self) -> None:
        try:
            data = os.read(INPUT, 4096)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:  # hung up, whether or not SIGHUP ever comes
            self._end(signal.SIGHUP)
            return
        if self._escape_timer:
            self._escape_timer.cancel()
        self._accept(self._decoder.feed(data))
        if (wait := self._decoder.wait) is not None:
            self._escape_timer = self.loop.call_later(wait, lambda: self._accept(self._decoder.flush()))

    def _accept(self, messages: list[Message]) -> None:
        for message in messages:
            if isinstance(message, events.CursorPosition):
                self.sender.answered()
            else:
                self._inbox.put_nowait(message)

    async def _deliver(self) -> None:
        while True:
            await deliver(self.app, await self._inbox.get())
