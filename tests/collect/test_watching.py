"""The real watcher on real files."""

import json
import os
import shutil
import threading
import time

import pytest

from tests.support.files import history, state_text, write_checkpoint, write_state
from tests.support.live import kinds, points, read_run, watching
from tsmon.sources.disk.store import DiskStore
from tsmon.sources.local import StoreSource

NEVER = 3600
BY_EVENTS = {"events": True, "poll": NEVER}
BY_POLLING = {"events": False}
either_way = pytest.mark.parametrize("way", [BY_EVENTS, BY_POLLING], ids=["events", "polling"])


@either_way
def test_runs_and_checkpoints_come_and_go(tmp_path, way):
    root = tmp_path / "out"
    with watching(root, **way) as live:
        live.until(lambda now: [notice.kind for notice in now.notices] == ["missing"])
        write_checkpoint(root / "a", 100)
        live.until_run(lambda run: run.step == 100)

        (root / "a/checkpoint-200").mkdir()
        time.sleep(0.1)
        write_checkpoint(root / "a", 200)
        shutil.rmtree(root / "a/checkpoint-100")
        live.until_run(lambda run: [checkpoint.step for checkpoint in run.checkpoints] == [200])

        write_checkpoint(root / "a", 200, history(200, scale=2))
        live.until_run(lambda run: points(run)[-1] == (200, 3))

        write_checkpoint(root / "deep/b", 50)
        live.until(lambda now: [run.name for run in now.runs] == ["a", "deep/b"])
        shutil.rmtree(root / "a")
        assert live.until_run(lambda run: run.name == "deep/b").step == 50


def test_a_root_that_is_deleted_and_made_again_is_followed(tmp_path):
    write_checkpoint(tmp_path / "out/a", 100)
    with watching(tmp_path / "out") as live:
        live.until_run(lambda run: run.step == 100)
        shutil.rmtree(tmp_path / "out")
        write_checkpoint(tmp_path / "out/a", 20, history(20, scale=2))
        assert len(points(live.until_run(lambda run: run.step == 20))) == 2


def test_a_watcher_that_fails_costs_only_speed(tmp_path):
    write_checkpoint(tmp_path, 100)
    with watching(tmp_path) as live:
        for step in (200, 300):
            (tmp_path / os.fsdecode(b"\xff%d" % step)).touch()  # ends watchfiles
            write_checkpoint(tmp_path, step)
            assert live.until_run(lambda run, step=step: run.step == step).findings == ()


def test_a_finished_run_that_is_extended_comes_back_to_life(tmp_path):
    write_state(tmp_path, [*history(100), {"step": 100, "total_flos": 1.0}], time.time() - 60, max_steps=100)
    with watching(tmp_path, events=False) as live:
        live.until_run(lambda run: run.state == "finished")
        write_checkpoint(tmp_path, 200)
        assert kinds(live.until_run(lambda run: (run.step, run.state) == (200, "running"))) == []


def test_a_torn_file_keeps_the_last_good_data_and_is_named_only_when_it_stays_torn(tmp_path):
    path = write_state(tmp_path, history(100))
    text = state_text(history(200))
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.step == 100)
        path.write_text(text[: text.rindex('"grad_norm":') + 12])
        torn_at = time.time()
        torn = live.until_run(lambda run: run.findings)
        assert time.time() - torn_at > 1
        assert (torn.step, torn.findings[0].severity) == (100, "warning")
        assert str(path) in torn.findings[0].message
        path.write_text(text)
        assert live.until_run(lambda run: run.step == 200).findings == ()


def test_the_last_checkpoint_being_deleted_at_the_end_loses_no_rows(tmp_path):
    write_checkpoint(tmp_path, 100, mtime=time.time() - 60)
    write_checkpoint(tmp_path, 1000)
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.state == "finished")
        shutil.rmtree(tmp_path / "checkpoint-1000")
        run = live.until_run(lambda run: len(run.checkpoints) == 1)
    assert (run.state, run.step, run.best.on_disk.step) == ("finished", 1000, 100)


def test_a_racing_writer_causes_no_blank_run_and_no_step_backwards(tmp_path):
    saves = 300
    write_checkpoint(tmp_path, 1, history(1, every=1), max_steps=saves)
    with watching(tmp_path, poll=0.01) as live:
        live.until_run(lambda run: run.step == 1)
        live.seen.clear()
        rows = [json.dumps(row) for row in history(saves, every=1, eval_every=0)]
        for step in range(2, saves + 1):
            text = state_text([], global_step=step, max_steps=saves).replace(
                "[]", f"[{', '.join(rows[:step])}]"
            )
            (tmp_path / f"checkpoint-{step}").mkdir()
            with open(tmp_path / f"checkpoint-{step}/trainer_state.json", "w") as file:
                file.write(text[: len(text) // 2])
                file.flush()
                time.sleep(0.001)
                file.write(text[len(text) // 2 :])
            shutil.rmtree(tmp_path / f"checkpoint-{step - 1}")
        last = live.until_run(lambda run: run.step == saves)
    assert len(live.seen) > 10
    assert all(len(snapshot.runs) == 1 for snapshot in live.seen)
    runs = [snapshot.runs[0] for snapshot in live.seen]
    assert [run.step for run in runs] == sorted(run.step for run in runs)
    assert all(len(run.metrics["loss"]) == run.step and "unreadable" not in kinds(run) for run in runs)
    assert last.metrics == read_run(tmp_path).metrics


def test_the_next_checkpoint_costs_only_its_new_rows(tmp_path, monkeypatch):
    size = write_checkpoint(tmp_path, 50_000, max_steps=90_000).stat().st_size
    fetched = []
    read = StoreSource.read
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.step == 50_000)
        monkeypatch.setattr(StoreSource, "read", lambda *asked: fetched.extend(asked[1]) or read(*asked))
        write_checkpoint(tmp_path, 50_100, max_steps=90_000, best_metric=0.123456789)
        run = live.until_run(lambda run: run.step == 50_100)
        assert 0 < sum(span.size for span in fetched) < size / 20
    assert run.metrics == read_run(tmp_path).metrics


def test_a_hung_mount_keeps_its_runs_and_stops_no_other(tmp_path, monkeypatch):
    hung, well = tmp_path / "hung", tmp_path / "well"
    write_checkpoint(hung, 100)
    write_checkpoint(well, 100)
    answering, stat = threading.Event(), DiskStore.stat

    def stat_on_two_mounts(store, path):
        if path.startswith(str(hung)):
            answering.wait()
        return stat(store, path)._replace(device=1 if path.startswith(str(hung)) else 2)

    answering.set()
    monkeypatch.setattr(DiskStore, "stat", stat_on_two_mounts)
    with watching(hung, well, events=False, hung_after=0.5) as live:
        live.until(lambda now: len(now.runs) == 2)
        answering.clear()
        try:
            write_checkpoint(well, 200)
            expected = [(100, "running", False), (200, "running", True)]
            now = live.until(
                lambda now: [(run.step, run.state, run.reachable) for run in now.runs] == expected
            )
            assert [(notice.kind, notice.path) for notice in now.notices] == [("unreachable", str(hung))]
            with watching(hung, well, events=False, hung_after=0.5) as opened_meanwhile:
                opened_meanwhile.until_run(lambda run: run.step == 200)
        finally:
            answering.set()
        live.until(lambda now: all(run.reachable for run in now.runs))


def test_a_link_that_is_pointed_at_an_older_run_shows_that_run(tmp_path):
    write_checkpoint(tmp_path / "a", 100)
    write_checkpoint(tmp_path / "b", 50, history(50, scale=2), mtime=time.time() - 60)
    latest = tmp_path / "latest"
    latest.symlink_to("a")
    with watching(latest) as live:
        live.until_run(lambda run: run.step == 100)
        latest.unlink()
        latest.symlink_to("b")
        assert live.until_run(lambda run: run.step == 50).findings == ()
