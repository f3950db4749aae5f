"""A clock that tests move by hand, and a Reader that they drive step by step."""

from tsmon.collect.reader import Reader
from tsmon.sources.base import Unreachable
from tsmon.sources.disk.store import DiskStore
from tsmon.sources.local import StoreSource
from tsmon.sources.poller import StorePoller
from tsmon.sources.store import TimedStore

START = 1_700_000_000.0


class ManualClock:
    def __init__(self):
        self.now = START

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds


class InstantSource(StoreSource):
    """A store's files, all listed again at every call and without waiting."""

    def __init__(self, clock, store):
        super().__init__(store)
        self.outage = ""
        self.poller = StorePoller(TimedStore(store), clock=clock)
        self.follow, self.pace = self.poller.follow, self.poller.pace

    def changes(self, timeout):
        if self.outage:
            raise Unreachable(self.outage)
        self.poller.rescan()
        return self.poller.poll()


class SteppedReader:
    def __init__(self, path):
        self.clock = ManualClock()
        self.source = InstantSource(self.clock, DiskStore())
        self.reader = Reader(self.source, {str(path): str(path)}, False, None, lambda: None, self.clock)

    def after(self, seconds):
        """The snapshot once this time has passed and the reader has caught up."""
        self.clock.sleep(seconds)
        for _ in range(5):
            self.reader.step()
        assert not self.reader.snapshot.loading
        return self.reader.snapshot

    def run_after(self, seconds):
        (run,) = self.after(seconds).runs
        return run
