"""The poller needs no more of a store than its protocol: a flat table of keys, as a bucket is, will do."""

import contextlib
import errno
import os
import shutil
import time
from dataclasses import replace

import pytest

from tests.support.clock import START, ManualClock
from tests.support.files import history, restore_real, state_text
from tests.support.weights import safetensors
from tsmon.collect.reader import Reader
from tsmon.sources.base import RUNNING
from tsmon.sources.disk.store import DiskStore
from tsmon.sources.local import StoreSource
from tsmon.sources.poller import StorePoller
from tsmon.sources.store import ListedName, Metadata, TimedStore


class FlatStore:
    """It has no directories, inodes or events. Each key has its bytes and the time of its upload."""

    def __init__(self, objects):
        self.objects = objects

    def list(self, path, names_only):
        prefix = os.path.join(path, "")
        below = [key.removeprefix(prefix).partition("/") for key in self.objects if key.startswith(prefix)]
        return iter({ListedName(name, "directory" if slash else "file") for name, slash, _ in below})

    def stat(self, path):
        if path in self.objects:
            data, uploaded = self.objects[path]
            return Metadata("file", len(data), uploaded)
        if any(self.list(path, True)):
            return Metadata("directory")
        raise FileNotFoundError(errno.ENOENT, "no such key")

    def open(self, path):
        data, _ = self.objects[path]
        return contextlib.nullcontext(lambda start, size: data[start : start + size])


def described(store, path):
    reader = Reader(StoreSource(store), {path: path}, False, None, lambda: None, time)
    while reader.snapshot.loading:
        reader.step()
    assert not reader.snapshot.notices
    # `files` holds inodes and ctimes.
    return {run.name: vars(replace(run, files=())) for run in reader.snapshot.runs}


def test_the_real_runs_are_the_same_as_on_disk(tmp_path):
    root = restore_real(tmp_path / "runs")
    files = [file for file in root.rglob("*") if file.is_file()]
    store = FlatStore({str(file): (file.read_bytes(), file.stat().st_mtime) for file in files})
    on_disk = described(DiskStore(), str(root))
    shutil.rmtree(root)
    assert len(on_disk) >= 24
    assert described(store, str(root)) == on_disk


def checkpoint(step):
    folder = f"/bucket/run/checkpoint-{step}"
    state = state_text(history(step), max_steps=1000).encode()
    return {
        f"{folder}/model.safetensors": (safetensors(), START + step),
        f"{folder}/trainer_state.json": (state, START + step),
    }


def test_a_new_checkpoint_is_noticed_and_a_deleted_one_goes():
    store = FlatStore(checkpoint(100))
    reader = Reader(StoreSource(store, poll=0.01), {"/bucket": "/bucket"}, False, None, lambda: None, time)
    for steps in ([100], [100, 200], [200, 300]):
        store.objects = {key: held for step in steps for key, held in checkpoint(step).items()}
        for _ in range(10):
            reader.step()
            if [saved.step for run in reader.snapshot.runs for saved in run.checkpoints] == steps:
                break
        (run,) = reader.snapshot.runs
        assert ([saved.step for saved in run.checkpoints], run.step) == (steps, steps[-1])
        assert not run.weightless


def test_a_checkpoint_that_is_uploaded_slowly_is_seen_at_the_poll_after_its_last_file():
    clock, new = ManualClock(), checkpoint(200)
    others = {f"/bucket/run/samples/{number}/text": (b"", START) for number in range(200)}
    store = FlatStore(checkpoint(100) | others)
    poller = StorePoller(TimedStore(store), clock=clock)
    poller.follow(["/bucket"])
    poller.pace({"/bucket/run": RUNNING})
    for key, held in new.items():
        for _ in range(10):
            clock.sleep(1)
            poller.poll()
        store.objects[key] = held
    clock.sleep(1)
    assert not poller.poll().files["/bucket/run/checkpoint-200/trainer_state.json"].weightless


@pytest.mark.parametrize("target", ["..", "../.."])
def test_a_link_to_a_directory_above_does_not_widen_the_search(tmp_path, target):
    for run in ("mine/a", "theirs/b"):
        (tmp_path / run).mkdir(parents=True)
        (tmp_path / run / "trainer_state.json").write_text(state_text(history(100)))
    (tmp_path / "mine/a/up").symlink_to(target)
    assert list(described(DiskStore(), str(tmp_path / "mine"))) == ["a"]
