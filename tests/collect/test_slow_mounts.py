"""A file system on which every call takes a while: the calls are counted, and nothing is timed."""

import os
import resource
import shutil
import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.files import history, write_checkpoint
from tests.support.live import read_run, read_runs, watching
from tsmon.sources import store
from tsmon.sources.calls import AT_ONCE, Calls

OLD = time.time() - 9000


class SlowMount:
    def __init__(self, root):
        self.root, self.calls = str(root), []
        self.under_way = self.most_at_once = 0
        self.before_call = lambda name, path: None
        self._lock = threading.Lock()

    def delayed(self, name):
        real = getattr(os, name)

        def call(path, *arguments, **options):
            # The job sampler makes a few calls of its own, on its own threads.
            ours = threading.current_thread().name in ("tsmon-reader", "tsmon-calls")
            if ours and str(path).startswith(self.root):
                with self._lock:
                    self.calls.append((name, str(path)))
                    self.under_way += 1
                    self.most_at_once = max(self.most_at_once, self.under_way)
                self.before_call(name, path)
                time.sleep(0.01)
                with self._lock:
                    self.under_way -= 1
            return real(path, *arguments, **options)

        return call


@pytest.fixture
def mount(tmp_path, monkeypatch):
    mount = SlowMount(tmp_path)
    for name in ("stat", "scandir", "open"):
        monkeypatch.setattr(os, name, mount.delayed(name))
    return mount


def write_runs(root, count, steps=(500, 1000)):
    for index in range(count):
        for step in steps:
            state = write_checkpoint(root / f"r{index}", step, history(step, scale=1 + index), OLD + step)
            state.with_name("config.json").write_text('{"model_type": "llama"}')
        os.utime(root / f"r{index}", (OLD, OLD))


@pytest.mark.parametrize("each_a_path", [False, True])
def test_a_command_makes_each_call_once_and_a_bounded_number_at_a_time(tmp_path, mount, each_a_path):
    write_runs(tmp_path, 40)
    runs = read_runs(*(tmp_path.iterdir() if each_a_path else [tmp_path]))
    assert [(run.state, len(run.checkpoints)) for run in runs.values()] == [("finished", 2)] * 40
    assert all("llama" in run.params.values() for run in runs.values())
    assert set(Counter(mount.calls).values()) == {1}
    assert len(mount.calls) <= 40 * 11 + 2
    assert 1 < mount.most_at_once <= AT_ONCE
    assert "tsmon-calls" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("machine", ["quiet", "too busy to tell that calls are slow"])
def test_the_live_run_is_read_first(tmp_path, mount, monkeypatch, machine):
    monkeypatch.setattr(Calls, "are_slow", machine == "quiet")
    write_runs(tmp_path, 30, steps=[1000])
    write_checkpoint(tmp_path / "r25-live", 100)
    with watching(tmp_path, events=False) as live:
        live.until(lambda now: len(now.runs) == 31)
    first = next(snapshot for snapshot in live.seen if snapshot.runs)
    assert [run.name for run in first.runs] == ["r25-live"]


def test_a_mount_that_answers_every_call_is_not_hung(tmp_path, mount, monkeypatch):
    write_runs(tmp_path, 1, steps=range(10, 610, 10))
    monkeypatch.setattr(store, "Calls", lambda: Calls(at_once=1))  # so that the one run takes seconds
    with watching(tmp_path, events=False, hung_after=1.0) as live:
        live.until_run(lambda run: len(run.checkpoints) == 60)
    assert not any(snapshot.notices for snapshot in live.seen)


def test_one_call_that_does_not_return_is_a_hung_mount_although_others_do(tmp_path, mount):
    write_runs(tmp_path, 10)
    answering = threading.Event()
    mount.before_call = lambda name, path: name == "open" and "/r5/" in path and answering.wait()
    with watching(tmp_path, events=False, hung_after=0.5) as live:
        try:
            live.until(lambda now: [notice.kind for notice in now.notices] == ["unreachable"])
        finally:
            answering.set()
        live.until(lambda now: len(now.runs) == 10 and not now.notices)


def test_a_command_finds_the_checkpoint_that_replaced_the_one_it_listed(tmp_path, mount):
    write_checkpoint(tmp_path, 100)

    def rotate(name, path):
        if name == "open" and "checkpoint-100" in path:
            mount.before_call = lambda *_: None
            write_checkpoint(tmp_path, 200)
            shutil.rmtree(tmp_path / "checkpoint-100")

    mount.before_call = rotate
    assert read_run(tmp_path).step == 200


def test_quick_calls_get_no_threads():
    threads = Calls().map(lambda _: threading.current_thread(), range(100))
    assert set(threads.values()) == {threading.current_thread()}


def test_calls_that_lose_the_processor_to_another_program_are_not_slow(monkeypatch):
    turns, calls = iter(range(100)), Calls()
    monkeypatch.setattr(
        resource, "getrusage", lambda _: SimpleNamespace(ru_utime=0, ru_stime=0, ru_nivcsw=next(turns))
    )
    for _ in range(5):
        calls.make(time.sleep, 0.002)
    assert not calls.are_slow


def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        Calls(remote=True).map(lambda number: 1 / number, [2, 1, 0])
