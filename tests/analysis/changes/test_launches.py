"""An event belongs to one launch, and comes when a command can act on it."""

from dataclasses import replace

import pytest

from tests.support.events import NAN, START, Watch, run_at
from tsmon.model.job import Failure, LogEnding
from tsmon.model.run import Best, Finding, Saved

OOM = Failure("gpu_memory", "log", "CUDA out of memory")


def dead(launch, updated):
    ending = LogEnding(OOM.message, OOM.cause, final=True, launch=launch)
    return run_at(230, "stale", updated=updated, failure=OOM, log_ending=ending)


@pytest.mark.parametrize(("writer", "age"), [(None, 240), ("next", 240), ("next", 1)])
def test_the_nan_of_the_launch_before_is_not_told(writer, age):
    old = run_at(300, findings=(NAN,), updated=START - age, writer=writer)
    watch = Watch(old)
    assert watch.first == []
    assert watch.see(run_at(110, resumes=(110,), updated=START + 60)) == ["resumed"]


def test_a_nan_from_before_the_watch_is_told_once_its_launch_is_seen_to_go_on():
    old = run_at(130, findings=(NAN,), updated=START - 240)
    assert Watch(replace(old, writer="alive")).first == ["nonfinite"]
    assert Watch(old).see(replace(old, step=140, updated=START + 1)) == ["nonfinite"]


def test_the_death_of_the_launch_before_is_not_told():
    dying = run_at(230, updated=START - 30, log_ending=LogEnding("KeyError: 'x'", "exception"))
    watch = Watch(dying)
    assert watch.see(replace(dying, state="stale", failure=OOM), later=90) == []
    assert not watch.state.done


def test_each_launch_that_dies_is_one_event():
    watch = Watch(dead("slurm-7", START - 9000))
    assert watch.see(dead("slurm-8", START + 2)) == ["died"]
    assert watch.state.done and not watch.state.trained[0].ended_well
    assert watch.see(dead("slurm-8", START + 3)) == []  # the launcher's report follows the traceback
    assert watch.see(dead("slurm-9", START + 4)) == ["died"]


def test_an_error_in_the_log_that_may_yet_be_survived_runs_no_command():
    watch = Watch(run_at(100))
    assert watch.see(run_at(110, findings=(Finding("log_error", "error", None, None, "KeyError"),))) == []


def test_the_end_is_told_when_the_last_save_is_over():
    watch = Watch(run_at(290))
    ended = run_at(300, "finished", updated=START + 2, closing=True)
    assert (watch.see(ended), watch.state.done) == ([], False)
    assert (watch.see(replace(ended, closing=False)), watch.state.done) == (["finished"], True)


def test_a_death_in_the_last_save_is_one_event_by_any_of_its_names():
    watch = Watch(run_at(290))
    findings = tuple(Finding(kind, "error", None, None, "full") for kind in ("died", "save_failed"))
    watch.see(run_at(300, "stale", updated=START + 2, failure=OOM, findings=findings))
    (event,) = watch.events
    assert all(event.matches([word]) for word in ("error", "stale", "died", "failed", "save_failed"))


def evaluated(step, best, saved):
    """A run with a live log, in which a later evaluation is a better one."""
    on_disk = Saved(1 / saved, saved, f"/a/checkpoint-{saved}")
    path = on_disk.checkpoint if saved == best else None
    found = Best("eval_loss", "min", "inferred", 1 / best, best, path, on_disk)
    return run_at(step, saved=[saved], logs=("/a/train.log",), best=found)


def bests(watch, run):
    watch.see(run)
    return [(event.step, event.checkpoint) for event in watch.events if event.event == "best"]


def test_a_best_waits_for_its_checkpoint():
    watch = Watch(evaluated(110, best=100, saved=100))
    assert bests(watch, evaluated(200, best=200, saved=100)) == []
    assert bests(watch, evaluated(200, best=200, saved=200)) == [(200, "/a/checkpoint-200")]
    assert bests(watch, evaluated(210, best=200, saved=200)) == []


def test_a_best_between_saves_is_told_and_so_is_the_next_best_checkpoint():
    watch = Watch(evaluated(110, best=100, saved=100))
    assert bests(watch, evaluated(251, best=250, saved=100)) == [(250, None)]
    assert bests(watch, evaluated(251, best=250, saved=200)) == [(200, "/a/checkpoint-200")]


def test_a_resume_that_the_bar_shows_before_the_rows_is_one_event():
    def at(step, seconds, resumes=()):
        return run_at(step, logs=("/a/train.log",), updated=START + seconds, resumes=resumes)

    watch = Watch(at(44, 0))
    assert [watch.see(run) for run in (at(40, 20), at(41, 21), at(45, 22, (45,)))] == [["resumed"], [], []]
