"""Console logs that are written anew: by W&B all the time, and by `>` at a resume."""

import time

import pytest

from tests.support.files import history
from tests.support.live import kinds, points, watching
from tests.support.printing import with_bar, write_log

ROWS = history(400, eval_every=0)


@pytest.fixture
def earlier():
    return time.time() - 30


def steps(run):
    return [step for step, _ in points(run)]


def up_to(step):
    return list(range(10, step + 1, 10))


def test_wandbs_log_stays_one_launch(tmp_path, earlier):
    def write(count):
        """It keeps only the last drawing of the bar, so the file's end changes."""
        rows = with_bar(ROWS[:count]) + f"\r 1%|# | {count * 10 + 1}/1000 [09:{count:02}<01:00,  1.00it/s]\n"
        write_log(tmp_path / "wandb/run-1-ab/files/output.log", rows, earlier + count)

    write(5)
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.step == 51)
        write_log(tmp_path / "wandb/run-1-ab/files/output.log", "", earlier + 7)
        assert live.until_run(lambda run: run.updated > earlier + 6).step == 51
        for count in (8, 12, 20):
            write(count)
            run = live.until_run(lambda run, count=count: run.step == count * 10 + 1)
            assert (steps(run), run.resumes) == (up_to(count * 10), ())
        assert not any(run.findings for seen in live.seen for run in seen.runs)


def test_a_resume_that_empties_the_log_loses_nothing_and_is_no_damage(tmp_path, earlier):
    log = write_log(tmp_path / "job.log", with_bar(ROWS[:23]), earlier)
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.step == 230)
        write_log(log, "loading the model\n" + with_bar(ROWS[20:26]))
        run = live.until_run(lambda run: run.step == 260)
        assert (steps(run), run.resumes) == (up_to(260), (210,))
        assert not any(run.findings for seen in live.seen for run in seen.runs)


@pytest.mark.parametrize(
    ("left", "last"),
    [(with_bar(ROWS[:5]), 200), ("\0" * 99 + with_bar(ROWS[20:22]).partition("]")[2], 220)],
    ids=["cut short", "emptied under its writer"],
)
def test_real_damage_is_reported(tmp_path, left, last):
    log = write_log(tmp_path / "job.log", with_bar(ROWS[:20]))
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.step == 200)
        write_log(tmp_path / "new", left).replace(log)
        run = live.until_run(lambda run: run.findings)
        assert (steps(run), kinds(run)) == (up_to(last), ["unreadable"])
