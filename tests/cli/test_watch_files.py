"""`tsmon watch` and `check` while real directories are renamed, copied in, or dated in the future."""

import json
import time

import pytest

from tests.support.cli import TSMON
from tests.support.files import history, write_checkpoint, write_state
from tests.support.watching import background as background

DAY = 86400


@pytest.mark.parametrize("where", [[], ["--where", "running"]])
def test_a_run_that_finishes_and_is_renamed_ends_well(background, tmp_path, where):
    runs = tmp_path / "runs"
    write_checkpoint(runs / "a", 100, max_steps=200)
    watch = background(*TSMON, "watch", runs, "--json", "--until-done", *where)
    watch.says("1 running")
    write_checkpoint(runs / "a", 200, max_steps=200)
    (runs / "a").rename(runs / "a-done")
    assert watch.wait() == 0
    assert [event["event"] for event in watch.events if event["event"] != "best"] == [
        "checkpoint",
        "finished",
    ]


def test_an_old_run_that_is_copied_in_is_not_training(background, tmp_path):
    runs = tmp_path / "runs"
    (runs / "old").mkdir(parents=True)
    write_checkpoint(runs / "live", 10, history(10, scale=2), max_steps=30)
    watch = background(*TSMON, "watch", runs, "--json", "--until-done")
    watch.says("1 running")
    for step in (100, 200):  # as rsync does: a hidden name, the old time, a rename
        write_state(tmp_path / "part", history(step), max_steps=200, mtime=time.time() - DAY + step)
        (tmp_path / "part").rename(runs / "old" / f"checkpoint-{step}")
        live = step // 10 + 10  # its event shows that the watch has looked again
        write_checkpoint(runs / "live", live, history(live, scale=2), max_steps=30)
        watch.says(f"saved step {live}")
    assert watch.wait() == 0
    assert {event["run"] for event in watch.events} == {"live"}


def test_file_times_in_the_future_hide_no_dead_run(background, tmp_path):
    write_checkpoint(tmp_path / "runs" / "a", 100, mtime=time.time() + 7200)
    time.sleep(0.2)
    listed = background(*TSMON, "ls", "runs", "--json", "--stale-after", "0.1s")
    assert listed.wait() == 0
    assert [run["state"] for run in json.loads(listed.out)["runs"]] == ["stale"]
    assert "runs: some file times are in the future" in listed.err
