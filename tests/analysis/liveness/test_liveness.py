"""The status of an unfinished run, for each kind of evidence and length of silence."""

import math

import pytest

from tsmon.analysis.changes.watch import WatchState, advance
from tsmon.analysis.liveness.evidence import Evidence, Scheduled, liveness
from tsmon.analysis.liveness.job_findings import job_findings
from tsmon.analysis.liveness.status import Rhythm, quiet_after
from tsmon.model.job import Failure, LogEnding
from tsmon.model.run import Checkpoint, Run
from tsmon.model.series import Series
from tsmon.model.snapshot import Snapshot

WRITTEN = 1000.0
RHYTHM = Rhythm(gap=3.0, quiet_after=60.0, stale_after=600.0, stale_after_working=3600.0, save=20.0)
TRACEBACK = LogEnding("KeyError: 'x'", "exception")
LAST_WORD = LogEnding("CANCELLED", "cancelled", final=True)
PREEMPTED = LogEnding("DUE TO PREEMPTION", "preempted", final=True)
REQUEUED = LogEnding("DUE TO JOB REQUEUE", "preempted", requeued=True)
TIMEOUT = Failure("timeout", "scheduler", "Slurm job 1 reached its time limit")
RUNNING = Scheduled("running", WRITTEN - 5, started=WRITTEN - 500)
ENDED = Scheduled("ended", WRITTEN + 1, failure=TIMEOUT, ended=WRITTEN)


def run_with(**fields):
    fields = {
        "state": "running",
        "step": 100,
        "max_steps": 1000,
        "updated": WRITTEN,
        "logs": ("/log",),
        **fields,
    }
    return Run("a", "/a", **fields)


def status(run, silence, **evidence):
    state, failure, waiting, *_ = liveness(run, WRITTEN + silence, RHYTHM, Evidence(**evidence))
    return f"{failure.cause} by {failure.evidence}" if failure else waiting or state


@pytest.mark.parametrize(
    ("ending", "silence", "evidence", "wanted"),
    [
        (None, 60, {}, "running"),
        (None, 61, {}, "quiet"),
        (None, 601, {}, "stale"),
        (None, 1, {"process": "gone"}, "unknown by process"),
        (None, 1, {"process": "gone", "certain": False}, "running"),
        (None, 61, {"process": "gone", "certain": False}, "unknown by process"),
        (None, 9000, {"scheduled": Scheduled("queued", WRITTEN + 1)}, "queued"),
        (None, 1, {"scheduled": Scheduled("queued", WRITTEN - 1)}, "running"),
        (None, 1, {"scheduled": ENDED}, "timeout by scheduler"),
        (None, 1, {"scheduled": ENDED._replace(certain=False)}, "running"),
        (None, 59, {"scheduled": ENDED._replace(exited_cleanly=True)}, "running"),
        (TRACEBACK, 60, {}, "running"),
        (TRACEBACK, 61, {}, "exception by log"),
        (TRACEBACK, 61, {"process": "alive"}, "quiet"),
        (TRACEBACK, 61, {"process": "pending"}, "quiet"),
        (TRACEBACK, 1, {"scheduled": ENDED}, "exception by scheduler"),
        (LAST_WORD, 0, {}, "cancelled by log"),
        (LAST_WORD, 0, {"process": "alive"}, "running"),
        (LAST_WORD, 1, {"scheduled": ENDED}, "timeout by scheduler"),
        (LAST_WORD, 9000, {"scheduled": RUNNING._replace(started=WRITTEN + 8900)}, "running"),
        (PREEMPTED, 0, {}, "preempted by log"),
        (PREEMPTED, 30, {"scheduled": RUNNING}, "running"),
        (REQUEUED, 1, {"process": "gone", "scheduled": RUNNING}, "queued"),
        (REQUEUED, 601, {}, "stale"),
    ],
)
def test_the_status(ending, silence, evidence, wanted):
    assert status(run_with(log_ending=ending), silence, **evidence) == wanted


@pytest.mark.parametrize(
    "fields",
    [
        {"step": 1000},
        {"logs": (), "params": {"save_strategy": "best"}},
        {"logs": (), "steps_per_second": 30.0},
    ],
)
def test_a_process_that_may_have_finished_without_a_sign_is_no_death(fields):
    assert status(run_with(**fields), 30, process="gone") == "quiet"


def test_evaluations_and_saves_explain_silence():
    assert quiet_after(run_with(), 3, 0) == 60
    assert quiet_after(run_with(metrics={"eval_runtime": Series.of([50], [200])}), 3, 100) == 606
    first = {"eval_strategy": "steps", "eval_steps": 100}
    assert quiet_after(run_with(params=first), 3, 0) == math.inf
    assert quiet_after(run_with(params=first, step=50), 3, 0) == 60


def test_the_time_limit_names_the_step_and_the_last_save():
    fields = {"steps_per_second": 1.0, "eta_seconds": 900.0, "checkpoints": (Checkpoint(100, "/a/c"),)}
    run = run_with(params={"save_steps": 100}, **fields)

    def messages(left):
        evidence = Evidence(scheduled=RUNNING._replace(deadline=WRITTEN + left))
        return [finding.message for finding in job_findings(run, False, WRITTEN, RHYTHM, evidence)]

    assert messages(900) == []
    assert messages(555) == [
        "at this speed the job reaches its time limit at about step 650 of 1000; "
        "the last save before that is at step 600."
    ]
    assert messages(505)[0].endswith("about step 600 of 1000; the last save before that is at step 500.")
    assert messages(0)[0].endswith("about step 100 of 1000; its last save so far is at step 100.")


def test_a_death_is_one_event_however_its_cause_is_corrected():
    state, events = WatchState(WRITTEN, 30), []
    for failure in (None, Failure("unknown", "process", "gone"), TIMEOUT):
        run = run_with(state="stale" if failure else "running", failure=failure)
        state, new = advance(state, Snapshot((run,)), WRITTEN)
        events += new
    (event,) = events
    assert (event.event, event.kind, event.severity, state.done) == ("stale", "died", "error", True)
    assert all(event.matches([word]) for word in ("error", "stale", "died", "failed"))
