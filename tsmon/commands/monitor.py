"""`tsmon PATH...`: the live monitor."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from tsmon.commands.messages import say, silence, write_stderr
from tsmon.runs.monitor import Monitor

if TYPE_CHECKING:
    from tsmon.ui.board import Board
    from tsmon.ui.terminal import Terminal

_FIRST_RUNS = 0.15  # seconds that the first frame waits for runs; importing Textual takes longer
_SWITCH_INTERVAL = 0.001  # seconds; at Python's 5 ms, a busy reader thread makes keys feel slow


def run(args: argparse.Namespace) -> int:
    if not _has_terminal():
        from tsmon.commands import ls

        args.json = False
        return ls.run(args)

    monitor = Monitor(args.paths, args.stale_after, args.poll)
    try:
        monitor.connect()
        return _watch(monitor, args)
    finally:
        monitor.close()


def _has_terminal() -> bool:
    return (
        os.name == "posix"
        and os.isatty(0)
        and os.isatty(1)
        and os.environ.get("TERM", "") not in ("", "dumb", "unknown")
    )


def _watch(monitor: Monitor, args: argparse.Namespace) -> int:
    gc.disable()  # until the imports are done: they make many objects and no garbage
    sys.setswitchinterval(_SWITCH_INTERVAL)
    news = threading.Event()
    listeners: list[Callable[[], None]] = [news.set]
    monitor.start(lambda: listeners[-1]())

    from tsmon.ui.board import Board
    from tsmon.ui.look import detect, is_console
    from tsmon.ui.saved import SavedView
    from tsmon.ui.state import ViewState
    from tsmon.ui.terminal import Terminal

    saved = SavedView(args.paths) if getattr(args, "remember", True) else None
    look = detect(os.environ, args.ascii, args.theme)
    board = Board(args.paths, getattr(args, "title", None), saved.load() if saved else ViewState(), look)
    ask_background = args.theme == "auto" and bool(look.colours) and not is_console(os.environ)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, _leave)  # until the app takes them over

    with Terminal(not args.no_mouse, ask_background) as terminal:
        _first_frame(monitor, news, board, terminal)

        from tsmon.ui.app import MonitorApp

        app = MonitorApp(monitor, board, terminal, saved)
        listeners.append(app.changed)
        gc.freeze()
        gc.enable()
        app.run()
    if saved:
        saved.save(board.state)
    if not os.isatty(1):  # it hung up, and the last flush must not count as a failure
        silence(sys.stdout)
    if app.failure:
        _report(app.failure)
    return app.return_code or 0


def _first_frame(monitor: Monitor, news: threading.Event, board: Board, terminal: Terminal) -> None:
    """Drawn before Textual is imported, which takes longer than all else. Keys wait in the terminal."""
    from tsmon.ui.frame import compose

    deadline = time.monotonic() + _FIRST_RUNS
    while True:
        news.clear()
        board.snapshot = monitor.snapshot()
        if (
            not board.snapshot.loading
            or not news.wait(max(deadline - time.monotonic(), 0))
            or time.monotonic() > deadline
        ):
            break
    terminal.show(compose(board, *terminal.size).lines, board.look)


def _leave(number: int, _: object) -> NoReturn:
    raise SystemExit(128 + number)


def _report(error: Exception) -> None:
    import traceback

    from tsmon.text import printable

    lines = "".join(traceback.format_exception(error)).splitlines()
    write_stderr("".join(f"{printable(line)}\n" for line in lines))
    say("this is a bug in tsmon; no run was touched")
