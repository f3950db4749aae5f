"""One ssh process with the probe at its far end: messages in, messages out."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import IO

from tsmon.sources.ssh import command
from tsmon.sources.ssh.command import LinkError
from tsmon.sources.ssh.probe import take_all
from tsmon.sources.ssh.wire import CLIENT_BEAT_SECONDS, MAX_NOISE, Message, WireDecoder, WireEncoder
from tsmon.text import printable

SILENT_SECONDS = 8  # two of the probe's beats missed, and time for TCP to send one again
TIMEOUT_SECONDS = 30  # the probe ends when it has missed three of our beats
PROMPTED_TIMEOUT_SECONDS = 300  # a login that took a password cannot be repeated, so wait longer

# Time is counted in waits that came up empty, not by the clock, so that a suspended tsmon or a
# sleeping laptop does not report the host as silent on waking.
_TICK_SECONDS = 0.5
_URL_SECONDS = 2  # many banners hold a URL, so one is shown only if the login then waits this long
_EXIT_SECONDS = 2  # ssh needs milliseconds to tidy up
_SSH_FAILED = 255  # any other exit status is the remote command's
_KEPT_LINES = 40  # the warning about a changed host key has 15
_BLOCK = 1 << 16
_LOGGED_IN = ("debug1: Entering interactive session", "debug1: mux_client_request_session: master session")


class Link:
    """One thread calls `open`, `receive` and `release`; any may call `send` and `close`."""

    def __init__(self, host: str, prompt: bool, show: Callable[[str], None]) -> None:
        """`show` is given any request to a person, such as to touch a security key, that ssh waits on."""
        self.proxied = False
        self.answered = False
        self.request = ""  # the last line given to `show`
        self.logged_in = False
        self.timeout = PROMPTED_TIMEOUT_SECONDS if prompt else TIMEOUT_SECONDS
        self._host = host
        self._prompt = prompt
        self._show = show
        self._unshown: deque[str] = deque(maxlen=_KEPT_LINES)
        self._closed = False
        self._stderr: int | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._selector = selectors.DefaultSelector()
        self._outbox: SimpleQueue[Message | None] = SimpleQueue()
        self._stderr_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._partial_line = b""

    def open(self) -> None:
        """Log in and start the probe. Raises LinkError."""
        try:
            self._process = process = self._spawn()
        except FileNotFoundError:
            raise LinkError("there is no `ssh` on PATH; install an OpenSSH client") from None
        except OSError as error:
            raise LinkError(f"cannot run ssh: {error.strerror}") from None
        assert process.stdin and process.stdout and self._stderr is not None
        self._selector.register(process.stdout, selectors.EVENT_READ, "out")
        self._selector.register(self._stderr, selectors.EVENT_READ, "err")
        self._await_python(process)
        self.logged_in = True
        self._stderr_lines.clear()
        threading.Thread(target=self._write, args=(process.stdin,), name="ssh-write", daemon=True).start()

    def send(self, *messages: Message) -> None:
        for message in messages:
            self._outbox.put(message)

    def receive(self) -> Iterator[Message | None]:
        """Messages until the link fails, which raises. None: a prompted link is silent, but is kept."""
        decoder = WireDecoder()
        silence = 0.0
        while (data := self._read()) != b"":
            heard = decoder.packets
            if data:
                yield from decoder.feed(data)
                silence = 0.0 if decoder.packets > heard else silence
                continue
            silence += _TICK_SECONDS
            if silence >= (self.timeout if self._prompt else SILENT_SECONDS):
                raise LinkError("no answer")
            if silence >= SILENT_SECONDS:
                yield None
        self._exit_status()
        raise LinkError(command.likely_cause(self._stderr_lines) or "the connection was closed")

    def close(self) -> None:
        self._closed = True
        self._outbox.put(None)
        self._signal(signal.SIGTERM)

    def release(self) -> None:
        """Close, and wait until the process is gone."""
        self.close()
        if (process := self._process) is not None:
            try:
                process.wait(_EXIT_SECONDS)
            except subprocess.TimeoutExpired:
                self._signal(signal.SIGKILL)
                process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()
        self._selector.close()
        if self._stderr is not None:
            os.close(self._stderr)
            self._stderr = None

    def _spawn(self) -> subprocess.Popen[bytes]:
        arguments, environment, self.proxied = command.invocation(self._host, self._prompt, self.timeout)
        # Without askpass.sh, ssh says that a security key waits only if its stderr is a terminal.
        self._stderr, stderr = os.openpty() if self._prompt else os.pipe()
        try:
            return subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment,
                start_new_session=not self._prompt,  # with no terminal, nothing can prompt over the screen
            )
        finally:
            os.close(stderr)

    def _signal(self, number: int) -> None:
        if self._process is not None and self._process.poll() is None:
            with contextlib.suppress(OSError):  # its own process group also holds any ProxyCommand
                (os.kill if self._prompt else os.killpg)(self._process.pid, number)

    def _await_python(self, process: subprocess.Popen[bytes]) -> None:
        """Nothing is sent before Python is ready, as a shell start-up file might read it."""
        output = b""
        waited = silence = 0.0
        while command.READY not in output:
            data = self._read()
            output += data or b""
            if command.NO_PYTHON in output:
                raise command.Refused("no Python 3.8 or newer on the server's PATH")
            if len(output) > MAX_NOISE:
                raise command.Refused("the shell's start-up files print without end")
            if data == b"":
                if self._exit_status() == _SSH_FAILED:
                    raise command.login_failure(self._host, self._stderr_lines)
                words = command.likely_cause(
                    [*self._stderr_lines, *output.decode(errors="replace").splitlines()]
                )
                raise command.Refused(f"the server did not run Python: {words or 'it gave no reason'}")
            if data is None and (self.logged_in or not self._prompt):  # a person may take their time
                waited += _TICK_SECONDS
                silence = silence + _TICK_SECONDS if self._unshown else 0.0
                if silence >= _URL_SECONDS:
                    self._show_requests()
                    waited = 0.0
                self._check_time(waited)

    def _check_time(self, waited: float) -> None:
        if self.request:
            if waited >= PROMPTED_TIMEOUT_SECONDS:
                raise command.Refused(f"the login waited in vain: {self.request}")
        elif waited >= command.START_SECONDS:
            raise LinkError("the shell's start-up files do not end" if self.logged_in else "no answer")

    def _show_requests(self) -> None:
        while self._unshown:
            self.request = self._unshown.popleft()
            self._show(self.request)

    def _read(self) -> bytes | None:
        """Some output; empty at its end; None after a tick without any."""
        while not self._closed:
            ready = self._selector.select(_TICK_SECONDS)
            if not ready:
                return None
            for key, _ in ready:
                if key.data == "out":
                    return os.read(key.fd, _BLOCK)
                self._read_stderr(key.fd)
        raise LinkError("closed")

    def _read_stderr(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, _BLOCK)
        except OSError:  # how a pty ends on Linux
            data = b""
        if not data:
            self._selector.unregister(descriptor)
        *lines, rest = (self._partial_line + (data or b"\n")).split(b"\n")
        self._partial_line = rest[:_BLOCK]
        for line in (line.decode(errors="replace").rstrip() for line in lines):
            if line.startswith("debug1: Remote protocol version"):
                self.answered = True
            elif line.startswith(_LOGGED_IN):
                self.logged_in, self.request = True, ""
                self._stderr_lines.clear()
                self._unshown.clear()
            elif line and not command.is_progress(line):
                self._stderr_lines.append(line)
                if not self.logged_in:
                    self._pass_on(line)

    def _pass_on(self, line: str) -> None:
        if self._prompt:
            if not command.is_refusal(line):
                print(printable(line), file=sys.stderr, flush=True)  # it may say how to answer
        elif request := command.request_in(line):
            self._unshown.append(request)
            if line.startswith(command.NOTICE):
                self._show_requests()

    def _exit_status(self) -> int | None:
        """Once the output has ended: ssh's exit status, after reading the rest of its stderr."""
        assert self._process and self._process.stdout
        self._selector.unregister(self._process.stdout)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        for _ in range(3):  # enough reads for a full pipe, what ssh still had to write, and the end
            for key, _ in self._selector.select(0):
                self._read_stderr(key.fd)
        return self._process.returncode

    def _write(self, pipe: IO[bytes]) -> None:
        """In a thread of its own, so that a stalled link blocks no caller."""
        encoder = WireEncoder()
        with contextlib.suppress(OSError, ValueError):  # the link is gone, which `receive` reports
            pipe.write(command.probe_program())
            while None not in (messages := take_all(self._outbox, CLIENT_BEAT_SECONDS)):
                pipe.writelines(encoder.packets(messages or [Message(["beat"])]))
                pipe.flush()
