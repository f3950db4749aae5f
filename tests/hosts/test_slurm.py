"""Runs and their jobs in a real Slurm."""

import os
import shutil
import signal
import time

import pytest

from tests.support.cli import wait_for
from tests.support.files import history, write_checkpoint
from tests.support.jobs import TRAIN, job_of, listed, needs_titles, saved, statuses, trains_on
from tests.support.live import kinds, watching
from tests.support.printing import with_bar, write_log
from tests.support.slurm import needs_slurm, running_cluster
from tests.support.ssh_sources import server as server
from tests.support.sshd import needs_sshd, write_script
from tsmon.analysis.changes.watch import WatchState, advance
from tsmon.collect.monitor import read_once
from tsmon.hosts import proc, slurm
from tsmon.userdata.journal import Journal

pytestmark = needs_slurm


@pytest.fixture(scope="module")
def shared_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(shared_cluster.configuration))
    monkeypatch.setattr(slurm, "INTERVAL_SECONDS", 0.3)
    yield shared_cluster
    shared_cluster.cancel_all()


@pytest.fixture
def login_node(monkeypatch):
    """From where no process of a job can be seen."""
    monkeypatch.setattr(proc, "pids", set)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def squeue_calls(monkeypatch, tmp_path):
    """Gives the exit status of each call that tsmon has made."""
    calls = write_log(tmp_path / "calls", "")
    record = f'case "$*" in *--all*) echo $status >> {calls} ;; esac'
    write_script(tmp_path / "squeue", f'{shutil.which("squeue")} "$@"; status=$?; {record}; exit $status')
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: [int(status) for status in calls.read_text().split()]


def events_of(live):
    state, events = WatchState(0.0, 30.0), []
    for snapshot in list(live.seen):
        state, new = advance(state, snapshot, time.time())
        events += [
            (event.event, event.kind, state.done) for event in new if event.event in ("stale", "finished")
        ]
        assert events or not state.done
    return events


def test_a_login_node_finds_the_job_by_its_rows_and_warns_of_its_time_limit(
    cluster, login_node, tmp_path, out
):
    job_id = cluster.submit(tmp_path, f"{TRAIN} --output_dir out", "-t", "2", "-J", "a|b", "-o", "%x-%5j.out")
    with watching(saved(out)) as live:
        job = job_of(live, lambda job: job.id)
        assert (job.id, job.state, job.host, job.pid) == (job_id, "RUNNING", cluster.node, None)
        assert job.output == str(tmp_path / f"a|b-{job_id:0>5}.out") and 60 < job.time_left_seconds <= 120
        run = live.until_run(lambda run: "time_limit" in kinds(run))
        assert "at about step" in run.findings[0].message
        cluster.run("scancel", job_id)
        assert live.until_run(lambda run: run.failure).failure.cause == "cancelled"
    assert events_of(live) == [("stale", "died", True)]


def test_a_death_is_remembered_after_slurm_has_forgotten_the_job(
    cluster, login_node, tmp_path, out, monkeypatch
):
    cluster.submit(tmp_path, f"echo $$ > pid; exec {TRAIN} --output_dir out")
    with watching(saved(out), journal=Journal()) as live:
        job_of(live, lambda job: job.id)
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        failure = live.until_run(lambda run: run.failure).failure
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_CONF", os.devnull)
        (forgotten,), (run,) = (read_once([str(out)], journal=one).runs for one in (None, Journal()))
    assert forgotten.failure is None and run.failure == failure and failure.evidence == "scheduler"


def test_the_scheduler_tells_of_a_kill_that_left_no_last_words(cluster, login_node, tmp_path, out):
    cluster.submit(tmp_path, f"echo $$ > pid; exec {TRAIN} --output_dir out")
    with watching(saved(out)) as live:
        job_id = job_of(live, lambda job: job.id).id
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        failure = live.until_run(lambda run: run.failure).failure
    assert failure[:3] == ("killed", "scheduler", f"Slurm job {job_id} was killed by SIGKILL")
    assert [run.failure for run in read_once([str(out)]).runs] == [failure]


@pytest.mark.parametrize("visible", [True, False], ids=["on its node", "on a login node"])
def test_a_requeue_is_waited_through(cluster, request, tmp_path, out, visible):
    if not visible:
        request.getfixturevalue("login_node")
    job_id = cluster.submit(tmp_path, f"echo $$ > pid; exec {TRAIN} --output_dir out --resume")
    with watching(saved(out)) as live:
        job_of(live, lambda job: job.state)
        cluster.run("scontrol", "requeuehold", job_id)
        job_of(live, lambda job: job.state == "PENDING" and job.reason)
        step = live.until_run(lambda run: run.status == "queued").step
        cluster.run("scontrol", "release", job_id)
        live.until_run(lambda run: run.status == "running" and run.step > step + 50)
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGHUP)
        live.until_run(lambda run: run.state == "finished" and not run.closing)
        live.record()
    assert statuses(live) == {"running", "queued", "finished"}
    assert events_of(live) == [("finished", None, True)]


def test_jobs_shows_an_arrays_running_and_waiting_tasks(cluster, login_node, tmp_path, out):
    array = cluster.submit(
        tmp_path, f"{TRAIN} --output_dir out/$SLURM_ARRAY_TASK_ID", "-a", "1-3%1", "-J", "lr"
    )
    write_checkpoint(tmp_path / "old", 100, mtime=time.time() - 5000)
    saved(out / "1")
    snapshot = read_once([], jobs=True)
    found = {
        snapshot.jobs[run.path].id: (run.name, run.status, snapshot.jobs[run.path].output)
        for run in snapshot.runs
    }
    assert found == {
        f"{array}_1": ("1", "running", str(tmp_path / f"slurm-{array}_1.out")),
        f"{array}_2": (f"lr ({array}_2)", "queued", str(tmp_path / f"slurm-{array}_2.out")),
        f"{array}_3": (f"lr ({array}_3)", "queued", str(tmp_path / f"slurm-{array}_3.out")),
    }


def test_a_queued_job_that_dies_before_it_writes_anything_is_a_death(cluster, login_node, tmp_path):
    job_id = cluster.submit(tmp_path, "exit 3", "--hold")
    with watching(jobs=True) as live:
        assert job_of(live, lambda job: job.id).reason == "JobHeldUser"
        cluster.run("scontrol", "release", job_id)
        assert live.until_run(lambda run: run.failure).failure.message.endswith("failed with exit code 3")
    assert events_of(live) == [("stale", "died", True)]


def test_the_death_of_another_job_is_not_the_runs(cluster, login_node, squeue_calls, tmp_path, out):
    write_checkpoint(out, 100)
    cluster.submit(tmp_path, "until [ -e die ]; do sleep 0.05; done; exit 3")
    with watching(out) as live:
        wait_for(lambda: cluster.run("squeue", "-h", "-o", "%T") == "RUNNING" and squeue_calls())
        (tmp_path / "die").touch()
        wait_for(lambda: not cluster.run("squeue", "-h"))
        made = len(squeue_calls())
        wait_for(lambda: len(squeue_calls()) > made + 2)  # so an answer from after the death is in
        assert (statuses(live), live.seen[-1].jobs) == ({"running"}, {})


@pytest.mark.parametrize("pattern", ["o-\\%j.out", "o-\\\\%j.out", "o-%12j-%4x-%q-%%.out"])
def test_a_log_is_named_as_slurm_names_it(cluster, tmp_path, pattern):
    job_id = cluster.submit(tmp_path, "true", "-J", "7", "-o", pattern)
    log = wait_for(lambda: next(tmp_path.glob("o-*"), None))
    assert [job.logs for job in slurm.Slurm().queue().jobs if job.id == job_id] == [(str(log),)]


def test_the_states_that_an_old_slurm_is_asked_for_are_all_valid(cluster, monkeypatch, tmp_path):
    job_id = cluster.submit(tmp_path, "true", "--hold")
    write_script(tmp_path / "sinfo", "echo slurm-wlm 21.08.5")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert [job.state for job in slurm.Slurm().queue().jobs if job.id == job_id] == ["PENDING"]


@needs_titles
def test_a_process_with_a_title_keeps_its_job(cluster, tmp_path, out):
    job_id = cluster.submit(tmp_path, f"exec {TRAIN} --output_dir out --title worker")
    job = read_once([str(saved(out))]).jobs[str(out)]
    assert (listed(job.pid).slurm_id, job.id) == (job_id, job_id)


def test_a_job_with_the_id_in_another_clusters_log_is_not_its_runs(cluster, login_node, tmp_path, out):
    job_id = cluster.submit(tmp_path, "exit 3")
    write_checkpoint(out, 100)
    write_log(out / f"slurm-{job_id}.out", with_bar(history(120)))
    wait_for(lambda: not cluster.run("squeue", "-h"))
    snapshot = read_once([str(out)])
    assert (snapshot.runs[0].status, snapshot.runs[0].step, snapshot.jobs) == ("running", 120, {})


@pytest.mark.parametrize("starts", [False, True], ids=["cancelled in the queue", "failed at once"])
def test_a_job_that_did_not_write_the_log_that_it_names_counts_only_after_a_silence(
    cluster, login_node, tmp_path, out, starts
):
    """The same job is sent to two clusters that share a file system, and the other one starts first."""
    write_checkpoint(out, 100, mtime=time.time() - 30)
    log = write_log(out / "train.log", with_bar(history(120)), time.time() - 10)
    job_id = cluster.submit(tmp_path, "exit 3", "--hold", "--open-mode=append", "-o", log)
    cluster.run(*(("scontrol", "release") if starts else ("scancel",)), job_id)
    wait_for(lambda: not cluster.run("squeue", "-h"))
    if not starts:
        log.touch()
    assert read_once([str(out)]).runs[0].status == "running"
    os.utime(log, (time.time() - 20,) * 2)
    assert read_once([str(out)], stale_after=15).runs[0].failure.evidence == "scheduler"


def test_a_scheduler_that_does_not_answer_is_no_death_and_holds_up_nothing(
    cluster, login_node, squeue_calls, tmp_path, out
):
    cluster.submit(tmp_path, f"{TRAIN} --output_dir out")
    with watching(saved(out)) as live:
        job_of(live, lambda job: job.id)
        cluster.controller.send_signal(signal.SIGSTOP)
        try:
            trains_on(live, 0)
            wait_for(lambda: any(squeue_calls()))
            trains_on(live, 0)
        finally:
            cluster.controller.send_signal(signal.SIGCONT)
        assert job_of(live, lambda job: job.id).state == "RUNNING"


def test_one_call_serves_all_runs_and_none_is_made_when_all_have_ended(
    cluster, monkeypatch, squeue_calls, out
):
    write_checkpoint(out / "done", 1000, mtime=time.time() - 5000)
    read_once([str(out)])
    assert not squeue_calls()
    for name in "abc":
        write_checkpoint(out / name, 100)

    def calls_have_stopped():
        made = squeue_calls()
        time.sleep(3 * slurm.INTERVAL_SECONDS)
        return squeue_calls() == made

    with watching(out) as live:
        wait_for(lambda: len(squeue_calls()) >= 2)
        for name in "abc":
            write_checkpoint(out / name, 1000)
        live.until(lambda now: {run.state for run in now.runs} == {"finished"})
        wait_for(calls_have_stopped)
    monkeypatch.setattr(slurm, "INTERVAL_SECONDS", 30.0)
    shared, made = slurm.Slurm(), len(squeue_calls())
    assert shared.queue() is shared.queue() and len(squeue_calls()) == made + 1


@needs_sshd
def test_over_ssh_the_probe_asks_slurm(cluster, server, tmp_path, out):
    server.add_host("login", startup=f"export SLURM_CONF={cluster.configuration}")
    job_id = cluster.submit(tmp_path, f"{TRAIN} --output_dir out", "-t", "60")
    path = f"login:{saved(out)}"
    job = read_once([path]).jobs[path]
    assert (job.id, job.state, job.output) == (job_id, "RUNNING", f"login:{tmp_path}/slurm-{job_id}.out")
