"""Brings snapshots to the screen: merged when they come fast, and with the slow work already done."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from tsmon.runs.model import Snapshot
from tsmon.runs.monitor import Monitor

_LOADING_PAUSE = 0.1  # seconds between snapshots while runs pour in, so that drawing leaves time to read
_PAUSE = 0.02  # seconds between others: fifty busy runs need no more frames than the eye can follow
_EXTRAS_AFTER = 2.0  # seconds; the latest that file events and plotext start, if loading takes longer


def is_loaded(snapshot: Snapshot) -> bool:
    return not (snapshot.loading or snapshot.pending)


class Feed:
    """Starts the monitor reading at once, before the screen's modules are imported."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self._changed = threading.Event()
        self._loaded = threading.Event()
        self._stopped = False
        self._may_read = threading.Event()
        self._may_read.set()
        monitor.start(self._on_change)

    def _on_change(self) -> None:
        self._changed.set()
        self._may_read.wait()

    def first(self, patience: float) -> Snapshot:
        """All the runs if they are found and read in this many seconds, else what there is by then.

        The readers then rest until `follow`. Importing Textual beside them would take three times as long.
        """
        deadline = time.monotonic() + patience
        while True:
            self._changed.clear()
            snapshot = self.monitor.snapshot()
            left = deadline - time.monotonic()
            if not snapshot.loading or left <= 0:
                self._may_read.clear()
                return snapshot
            self._changed.wait(left)

    def follow(self, deliver: Callable[[Snapshot | Exception], object]) -> None:
        """`deliver` is called from another thread, first with the present state."""
        self._may_read.set()
        self._changed.set()
        threading.Thread(target=self._pass_on, args=(deliver,), name="tsmon-feed", daemon=True).start()
        threading.Thread(target=self._start_extras, name="tsmon-extras", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._changed.set()

    def _pass_on(self, deliver: Callable[[Snapshot | Exception], object]) -> None:
        from tsmon.charts.chart import prepare

        while self._changed.wait() and not self._stopped:
            self._changed.clear()
            try:
                snapshot = self.monitor.snapshot()
                prepare(snapshot.runs)
            except Exception as error:
                deliver(error)
                return
            deliver(snapshot)
            if is_loaded(snapshot):
                self._loaded.set()
            time.sleep(_LOADING_PAUSE if snapshot.loading else _PAUSE)

    def _start_extras(self) -> None:
        from tsmon.charts.chart import warm_up

        self._loaded.wait(_EXTRAS_AFTER)
        if not self._stopped:
            self.monitor.start_events()
            warm_up()
