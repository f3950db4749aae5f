"""The terminal itself: taking it over, pacing the frames sent to it, and always handing it back."""

from __future__ import annotations

import contextlib
import os
import queue
import select
import signal
import termios
import threading
import time
from binascii import b2a_base64
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from tsmon.present.capabilities import Capabilities
from tsmon.ui.terminal.painter import FrameRow, Painter

INPUT, _OUTPUT = 0, 1
# The alternate screen, no cursor, no wrapping, and pasted text kept apart from keys.
_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h"
_LEAVE = "\x1b[m\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"
# Buttons and the wheel only: reporting every movement would keep the link busy.
_MOUSE_ON, _MOUSE_OFF = "\x1b[?1000h\x1b[?1006h", "\x1b[?1006l\x1b[?1000l"
_ASK_BACKGROUND = "\x1b]11;?\x1b\\"
_ASK_POSITION = "\x1b[6n"
_TIMEOUT = 1.0  # seconds that leaving waits for a stalled terminal; longer than any usable round trip
_HANDOVER = 0.001  # seconds to pause after a frame, so that the writing thread gets the GIL at once
_ASSUMED_SIZE = (80, 24)  # serial lines and some containers report none


class Terminal:
    def __init__(self, mouse: bool, ask_background: bool) -> None:
        self.pacer = Pacer()
        self._mouse = mouse
        self._ask_background = ask_background
        self._painter = Painter()
        self._modes: list[Any] | None = None  # as found, while we hold the terminal
        self._has_answered = False  # it has answered the question that `enter` put
        self._asked = 0.0
        self._outbox: queue.SimpleQueue[bytes | threading.Event] = queue.SimpleQueue()
        # A terminal that stops reading blocks this thread, never the keys or a signal.
        threading.Thread(target=self._deliver, name="tsmon-output", daemon=True).start()

    def __enter__(self) -> Terminal:
        self.enter()
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()

    @property
    def size(self) -> tuple[int, int]:
        """Asked of the terminal, since an exported COLUMNS does not follow a resize."""
        try:
            width, height = os.get_terminal_size(_OUTPUT)
        except OSError:
            return _ASSUMED_SIZE
        return (width, height) if width and height else _ASSUMED_SIZE

    def enter(self) -> None:
        with contextlib.suppress(termios.error):  # hung up while we were suspended
            # A background job waits here for `fg`, so as not to read the shell's modes.
            termios.tcdrain(INPUT)
            self._modes = termios.tcgetattr(INPUT)
            raw = termios.tcgetattr(INPUT)
            raw[0] &= ~(termios.IXON | termios.IXOFF | termios.ICRNL | termios.INLCR | termios.IGNCR)
            raw[1] &= ~termios.ONLCR
            raw[3] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
            raw[6][termios.VMIN], raw[6][termios.VTIME] = 1, 0
            termios.tcsetattr(INPUT, termios.TCSANOW, raw)
        self.write(_ENTER + _MOUSE_ON * self._mouse + _ASK_BACKGROUND * self._ask_background + _ASK_POSITION)
        self._has_answered, self._asked = False, time.monotonic()
        self.forget()

    def leave(self) -> None:
        if self._modes is None:
            return
        modes, self._modes = self._modes, None
        self.write(_MOUSE_OFF * self._mouse + _LEAVE)
        self._flush(_TIMEOUT)
        with contextlib.suppress(OSError, termios.error):  # there may be no terminal any more
            self._await_answers()
            termios.tcflush(INPUT, termios.TCIFLUSH)
            termios.tcsetattr(INPUT, termios.TCSANOW, modes)

    def suspend(self) -> None:
        """Stop, as Ctrl-Z stops any job, and return when the shell says `fg`."""
        self.leave()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        # The shell gets its prompt back only when the whole job stops, `make` or `uv run` included.
        os.kill(0 if _in_foreground() else os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        self.enter()

    def show(self, rows: Sequence[FrameRow], capabilities: Capabilities) -> None:
        text = self._painter.changes(rows, capabilities)
        if text and self.pacer.sent(len(text.encode()), time.monotonic()):
            text += _ASK_POSITION
            self._asked = time.monotonic()
        self.write(text)
        if text:
            self._flush(_HANDOVER)

    def copy(self, text: str) -> None:
        """Ask the terminal to put text on the clipboard (OSC 52)."""
        self.write(f"\x1b]52;c;{b2a_base64(os.fsencode(text), newline=False).decode()}\x07")

    def forget(self) -> None:
        """Make the next frame a whole one, for when the screen may hold anything."""
        self._painter = Painter()

    def answered(self) -> None:
        self._has_answered = True
        self.pacer.answered()

    def write(self, text: str) -> None:
        if text:
            self._outbox.put(text.encode(errors="replace"))

    def _flush(self, timeout: float) -> None:
        delivered = threading.Event()
        self._outbox.put(delivered)
        delivered.wait(timeout)

    def _deliver(self) -> None:
        while True:
            item = self._outbox.get()
            if isinstance(item, threading.Event):
                item.set()
            else:
                _write_all(item)

    def _await_answers(self) -> None:
        """An answer that came after we left would be typed at the shell's prompt."""
        while not self._has_answered or self.pacer.expects_answer:
            wait = self._asked + _TIMEOUT - time.monotonic()
            if wait <= 0 or not select.select([INPUT], [], [], wait)[0] or not (data := os.read(INPUT, 4096)):
                return
            for _ in range(data.count(b"R")):
                self.answered()


def _write_all(data: bytes) -> None:
    while data:
        try:
            data = data[os.write(_OUTPUT, data) :]
        except BlockingIOError:  # another program left the terminal non-blocking
            select.select([], [_OUTPUT], [])
        except OSError:  # hung up, which the reading side acts on
            return


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(INPUT) == os.getpgrp()
    except OSError:
        return False


class _Allowance(NamedTuple):
    window: int  # bytes that may be unconfirmed when a frame starts
    rate: int  # bytes a second that are taken to arrive without being confirmed


# Small frames never wait for a round trip, and a lost answer costs a pause, not the session.
_ANSWERING = _Allowance(window=2_000, rate=4_000)
# A terminal that never answers is sent at most one chart ahead, at a rate that 256 kbit/s can carry.
_SILENT = _Allowance(window=8_000, rate=24_000)


class Pacer:
    """Holds frames back while earlier ones are still on their way, so that a slow link builds no backlog.

    ssh buffers megabytes, so a write that returns proves nothing. The terminal's answer to "where is the
    cursor?" does: it has then drawn everything sent before the question.
    """

    def __init__(self) -> None:
        self._allowance = _SILENT
        self._sent = 0
        self._arrived = 0.0
        self._counted_at = 0.0
        self._questions: deque[int] = deque()  # how much had been sent at each

    @property
    def expects_answer(self) -> bool:
        return bool(self._questions)

    def delay(self, now: float) -> float:
        """Seconds until the next frame may go, unless an answer comes first."""
        return max(self._in_flight(now) - self._allowance.window, 0) / self._allowance.rate

    def sent(self, size: int, now: float) -> bool:
        """Count a frame, and say whether to follow it with the question."""
        in_flight = self._in_flight(now)
        if not in_flight:
            self._questions.clear()  # any still open were lost
        self._sent += size
        ask = self._allowance is _ANSWERING and in_flight + size > _ANSWERING.window
        if ask:
            self._questions.append(self._sent)
        return ask

    def answered(self) -> None:
        if self._allowance is _SILENT:
            self._allowance = _ANSWERING
            self._arrived = self._sent
        elif self._questions:
            self._arrived = max(self._arrived, self._questions.popleft())

    def _in_flight(self, now: float) -> float:
        self._arrived = min(self._arrived + (now - self._counted_at) * self._allowance.rate, self._sent)
        self._counted_at = now
        return self._sent - self._arrived
