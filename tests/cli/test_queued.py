"""The commands say why a job waits."""

from tsmon.cli.commands import check
from tsmon.cli.loading import report_remarks
from tsmon.model.job import Job
from tsmon.model.run import Run
from tsmon.model.snapshot import Snapshot


def test_a_queued_runs_reason_is_given(tsmon, capfd, monkeypatch):
    runs = [Run("a", "/a", "running", waiting="queued"), Run("b", "/b", "running")]
    jobs = dict.fromkeys(("/a", "/b"), Job(id="7", reason="Resources"))
    report_remarks(runs, jobs)
    assert capfd.readouterr().err == "tsmon: a: Waiting in the queue: Resources.\n"
    monkeypatch.setattr(check, "load_snapshot", lambda _: Snapshot(tuple(runs), jobs=jobs))
    assert tsmon("check").out.count("Waiting in the queue: Resources.") == 1
