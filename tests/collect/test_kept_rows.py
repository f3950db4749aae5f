"""Rows from the journal, laid back into a run."""

from tests.support.live import points
from tsmon.collect.assembly import Assembled, RunId
from tsmon.collect.kept_rows import rows_to_keep, with_kept_rows
from tsmon.model.identity import Place, RunIdentity, Written
from tsmon.model.journal import Observation
from tsmon.model.run import Run
from tsmon.model.series import Series


def run_of(loss, **fields):
    metrics = {"loss": Series.of(loss, loss.values())}
    return Run("a", "/a", "running", step=max(loss), metrics=metrics, **fields)


def together(earlier, now, written):
    """The earlier run was last written at 100."""
    seen = Observation(100.0, Place("/a", RunIdentity()), 100.0, rows=rows_to_keep(earlier))
    return dict(points(with_kept_rows(RunId("a", "/a"), Assembled(now, written, None, 600.0), seen).run))


def test_rows_past_the_last_save_come_back_until_a_resume_trains_them_again():
    files = (Written(20, 50.0, 50.0),)
    earlier = run_of({10: 4, 20: 3, 30: 2, 40: 1}, files=files)
    assert rows_to_keep(earlier).metrics["loss"] == Series.of([30, 40], [2, 1])
    assert together(earlier, run_of({10: 4, 20: 3}, files=files), 50.0) == {10: 4, 20: 3, 30: 2, 40: 1}
    assert together(earlier, run_of({10: 4, 20: 3, 30: 9}, files=files), 200.0) == {10: 4, 20: 3, 30: 9}


def test_a_row_whose_estimated_step_was_corrected_is_not_doubled():
    earlier = run_of({11: 4, 22: 3, 33: 2}, estimated_from=11)
    assert together(earlier, run_of({20: 3, 30: 2, 40: 1}), 200.0) == {11: 4, 20: 3, 30: 2, 40: 1}
