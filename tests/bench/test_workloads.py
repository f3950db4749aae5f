"""The benchmark's files must be ones that tsmon reads as intended, or it would time the wrong work."""

import json
import time

import pytest

from bench import event_file, workloads
from bench.live import append
from bench.logs import console_text
from tests.support.live import points, read_run, read_runs


@pytest.fixture(autouse=True)
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(workloads, "CACHE", tmp_path / "cache")
    monkeypatch.setitem(workloads.SHAPES, "M", (3, 200))


@pytest.fixture
def live(tmp_path):
    return workloads.workload("M").copy(tmp_path / "runs")


def test_one_run_is_live_and_the_others_have_finished(live):
    runs = read_runs(live.directory.parent)
    assert [run.state for run in runs.values()] == ["finished", "finished", "running"]
    assert [len(points(run)) for run in runs.values()] == [200] * 3


def test_the_demo_runs_stand_in_for_the_published_samples(tmp_path):
    small = workloads.workload("S", workloads.PROJECT / "demo_runs")
    live = small.copy(tmp_path / "runs")
    live.save_checkpoint(live.spike())
    runs = read_runs(tmp_path / "runs")
    assert [runs[name].state for name in small.names] == ["finished"] * 4 + ["running"]
    assert points(runs[small.names[-1]])[-1] == (live.step, 100)


def test_a_spliced_checkpoint_is_what_the_trainer_would_write(live):
    rows = [live.ordinary(), *live.evaluated_spike()]
    live.save_checkpoint(*rows)
    text = (live.directory / "checkpoint-2020" / "trainer_state.json").read_text()
    state = json.loads(text)
    assert text == json.dumps(state, indent=2, sort_keys=True) + "\n"
    assert (state["global_step"], state["log_history"][-3:]) == (2020, rows)


def test_saving_rotates_checkpoints_and_leaves_the_cache_alone(live):
    for _ in range(3):
        live.save_checkpoint(live.ordinary())
    assert sorted(path.name for path in live.directory.iterdir()) == ["checkpoint-2020", "checkpoint-2030"]
    assert workloads.workload("M").state("run-002")["global_step"] == 2000


@pytest.mark.parametrize("name", [event_file.NAME, "train.log"])
def test_a_logged_row_extends_the_curve(live, name):
    rows = [*workloads.workload("M").state("run-002")["log_history"], live.spike()]
    console = b"".join(console_text(row, live.max_steps) for row in rows)
    append(live.directory / name, console if name == "train.log" else event_file.whole(rows, time.time()))
    curve = points(read_run(live.directory))
    assert (len(curve), curve[-1]) == (201, (2010, 100))


def test_an_interrupted_workload_is_made_again():
    def interrupted(directory):
        (directory / "half").touch()
        raise InterruptedError

    with pytest.raises(InterruptedError):
        workloads.cached("thing", interrupted)
    made = workloads.cached("thing", lambda directory: (directory / "whole").touch())
    assert [path.name for path in made.iterdir()] == ["whole"]
