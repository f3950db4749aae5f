"""What tells runs apart where their rows do not, and how marks follow a run."""

import json
from dataclasses import replace

import pytest

from tests.support.events import run_at
from tsmon.analysis.identity import KnownRuns, Likeness, identify, likeness, moves
from tsmon.model.identity import Place, RunIdentity, Written
from tsmon.model.job import Failure
from tsmon.model.run import Run
from tsmon.model.series import Series
from tsmon.ui.choices import Choices
from tsmon.userdata.saved_choices import ChoicesFile

DIED = {"state": "stale", "failure": Failure("killed", "log", "Killed")}


def trained(step, path="/a", rate=1.0, written=0, began=None, saves=True, **fields):
    """Runs at any rate share their first row, as those of a sweep do. Only the last checkpoint is kept."""
    steps = range(10, step + 1, 10)
    metrics = {"loss": Series.of(steps, [3 - rate * (at - 10) / 200 for at in steps])}
    times = Series.of(steps, [began + at for at in steps]) if began else Series()
    files = (Written(step if saves else None, written + step, written + step),)
    return run_at(step, saved=[step] * saves, path=path, metrics=metrics, times=times, files=files, **fields)


def like(known, run):
    return likeness(identify(known), run, known.path == run.path)


def test_an_identity_survives_json():
    identity = identify(trained(100, began=5e8, saves=False, params={"output_dir": "out"}))
    assert RunIdentity.from_json(json.loads(json.dumps(identity._asdict()))) == identity


def test_a_run_of_the_same_sweep_is_another():
    assert like(trained(100), trained(200, "/b", rate=2)) == Likeness.OTHER
    assert like(trained(100), trained(200, rate=2)) < Likeness.SEQUEL


def test_the_directory_that_a_job_was_given_tells_a_rerun_elsewhere_from_a_move():
    known = trained(100, params={"output_dir": "a"})
    assert like(known, trained(200, "/b", params={"output_dir": "a"})) == Likeness.SEQUEL
    assert like(known, trained(200, "/b", params={"output_dir": "b"})) == Likeness.RELATED


def test_the_time_of_the_first_row_tells_a_copy_from_a_rerun():
    known = trained(100, began=5e8)
    assert like(known, trained(100, "/b", written=999, began=5e8)) == Likeness.COPY
    assert like(known, trained(200, written=999, began=5e8 + 999)) == Likeness.OTHER


@pytest.mark.parametrize(("ending", "expected"), [({}, Likeness.SEQUEL), (DIED, Likeness.TWIN)])
def test_a_run_that_died_before_it_saved_has_no_sequel(ending, expected):
    assert like(trained(50, saves=False, **ending), trained(100)) == expected
    assert like(run_at(None, **ending), trained(100)) == expected


def test_a_queued_run_is_known_by_its_directory_after_a_move():
    known = KnownRuns({"key": Place("/runs/a", identify(Run("a", "/runs/a", "running", waiting="queued")))})
    runs = {
        path: trained(100, path, params={"output_dir": out}) for path, out in (("/y", "./a/"), ("/z", "b"))
    }
    assert known.find(runs) == {"key": {"/y": Likeness.RELATED}}


def test_of_two_that_may_carry_a_run_on_neither_is_chosen():
    known, listed = {"/a": identify(trained(100))}, {path: trained(200, path) for path in ("/b", "/c")}
    assert moves(known, listed, Likeness.SEQUEL) == {}
    assert moves(known, {"/b": listed["/b"]}, Likeness.SEQUEL) == {"/a": "/b"}


def test_a_mark_waits_for_its_run_and_follows_it_between_sessions():
    run, new = trained(100), trained(100, rate=2, written=999)
    ChoicesFile(["/"]).save(Choices(marks={"/a": 1}, baseline="/a").following([run]).following([new]))
    choices = ChoicesFile(["/"]).load(Choices()).following([new, replace(run, path="/v1")])
    assert (choices.marks, choices.baseline) == ({"/v1": 1}, "/v1")
