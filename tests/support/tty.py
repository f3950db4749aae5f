"""A program in a real pty, with pyte as its terminal."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import termios

import pyte
import pytest

from tests.support.cli import TSMON, environment, wait_for

# Run in the child, since `preexec_fn` is unsafe beside threads.
_TAKE_TERMINAL = """
import fcntl, os, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execvp(sys.argv[1], sys.argv[1:])
"""
_AMBIENT = ("NO_COLOR", "COLORTERM", "COLORFGBG", "LC_ALL", "LC_CTYPE", "TMUX", "STY")


class Tty:
    """`answers`: whether it reports the cursor's position, as real terminals do."""

    def __init__(self, command, size=(80, 24), controlling=True, answers=True, cwd=None, **variables):
        self._master, self._slave = os.openpty()
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.answers, self.unanswered = answers, 0
        self.screen.write_process_input = self._answer
        self.output = b""
        self._lines = {}
        self._expected_up_to = 0
        self.resize(size)
        self.modes_before = self.modes
        inherited = {name: value for name, value in environment().items() if name not in _AMBIENT}
        self.process = subprocess.Popen(
            [*[sys.executable, "-S", "-c", _TAKE_TERMINAL] * controlling, *map(str, command)],
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            env={**inherited, "TERM": "xterm-256color", "LANG": "C.UTF-8", **variables},
            cwd=cwd,
            start_new_session=True,
        )

    def _answer(self, reply):
        if self.answers:
            self.send(reply)
        else:
            self.unanswered += 1

    @property
    def modes(self):
        return termios.tcgetattr(self._slave)

    @property
    def text(self):
        """Only the lines that changed are joined again, as tests ask many times a second."""
        while self.screen.dirty:
            row = self.screen.buffer[y := self.screen.dirty.pop()]
            self._lines[y] = "".join(row[x].data for x in range(self.screen.columns)).rstrip()
        return "\n".join(self._lines[y] for y in range(self.screen.lines))

    def send(self, data):
        os.write(self._master, data if isinstance(data, bytes) else data.encode())

    def resize(self, size):
        self.screen.resize(size[1], size[0])
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))

    def read(self, quiet=0.0):
        """What arrives until there has been nothing for `quiet` seconds."""
        start = len(self.output)
        while self._master is not None and select.select([self._master], [], [], quiet)[0]:
            data = os.read(self._master, 65536)
            self.output += data
            self._stream.feed(data)
        return self.output[start:]

    def until(self, condition):
        return wait_for(lambda: (self.read(), condition())[1], lambda: self.text)

    def shows(self, *words):
        self.until(lambda: all(word in self.text for word in words))
        return self

    def expect(self, words, answer=""):
        """Waits for the words to be sent, after those that were last expected, and types the answer."""
        self.until(lambda: words.encode() in self.output[self._expected_up_to :])
        self._expected_up_to = self.output.index(words.encode(), self._expected_up_to) + len(words.encode())
        self.send(answer)

    def ready(self):
        """The first frame comes before the app is up; an answer to a key shows that it is."""
        self.shows("q quit").send("?")
        self.shows("esc closes").send("?")
        self.until(lambda: "Move" not in self.text and "loading" not in self.text)
        return self

    def wait(self):
        self.until(lambda: self.process.poll() is not None)
        self.read()
        return self.process.returncode

    def hang_up(self):
        os.close(self._master)
        self._master = None

    def assert_restored(self):
        assert self.modes == self.modes_before
        for mode in (b"1049", b"1000", b"1006", b"2004"):
            assert self.output.rfind(b"\x1b[?%bl" % mode) >= self.output.rfind(b"\x1b[?%bh" % mode), mode
        for mode in (b"25", b"7"):
            assert self.output.rfind(b"\x1b[?%bh" % mode) > self.output.rfind(b"\x1b[?%bl" % mode), mode

    def close(self):
        if self._master is not None:
            self.hang_up()
        os.close(self._slave)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def tty():
    """Starts tsmon with the given arguments, or any `command`."""
    opened = []

    def start(*words, command=None, **options):
        opened.append(Tty(command or [*TSMON, *words], **options))
        return opened[-1]

    yield start
    for one in opened:
        one.close()
