"""A shell in a real tmux pane or GNU screen window, on a socket of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile

import psutil
import pytest

from tests.support.cli import wait_for

PROMPT = "ada@box:~$ "
_SHELL = ["env", f"PS1={PROMPT}", "HISTFILE=", "bash", "--norc"]

needs_tmux = pytest.mark.servers(available=bool(shutil.which("tmux")), reason="needs tmux")
needs_screen = pytest.mark.servers(available=bool(shutil.which("screen")), reason="needs GNU screen")


class _Multiplexer:
    def __init__(self, cwd, history=2000):
        self._sockets = tempfile.mkdtemp(prefix="panes")  # a socket's path must be short
        inherited = {name: value for name, value in os.environ.items() if name not in ("TMUX", "STY")}
        self.variables = {**inherited, "SCREENDIR": self._sockets, "LANG": "C.UTF-8", "TERM": "xterm"}
        self._cwd = cwd
        self.server = psutil.Process(self._start(history))
        self.shows(PROMPT.strip())

    def shows(self, words):
        wait_for(lambda: words in self.text(), self.text)

    def close(self):
        with contextlib.suppress(psutil.Error):
            for process in [*self.server.children(recursive=True), self.server]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        shutil.rmtree(self._sockets)

    def _run(self, *command):
        options = {"env": self.variables, "cwd": self._cwd, "stdin": subprocess.DEVNULL}
        return subprocess.check_output(command, text=True, **options)


class Tmux(_Multiplexer):
    def _start(self, history):
        self.command("set", "-g", "history-limit", str(history), ";", "new", "-d", "-x80", "-y24", *_SHELL)
        return int(self.command("display", "-p", "#{pid}"))

    def command(self, *words):
        return self._run("tmux", "-u", "-f", "/dev/null", "-S", f"{self._sockets}/tmux", *words)

    def send(self, keys):
        self.command("send-keys", "-l", keys)

    def text(self):
        return self.command("capture-pane", "-p", "-J")


class Screen(_Multiplexer):
    def _start(self, history):
        self._run("screen", "-c", "/dev/null", "-U", "-h", str(history), "-dmS", "own", *_SHELL)
        (socket,) = wait_for(lambda: os.listdir(self._sockets))
        return int(socket.partition(".")[0])

    def command(self, *words):
        return self._run("screen", "-S", "own", "-p", "0", "-X", *words)

    def send(self, keys):
        self.command("stuff", keys.replace("\\", "\\\\").replace("$", "\\$").replace("^", "\\^"))

    def text(self):
        with tempfile.NamedTemporaryFile() as file:
            self.command("hardcopy", file.name)
            return wait_for(file.read).decode("latin-1")
