"""The real `tsmon watch`, with the real watcher, on files that change under it."""

import os
import re
import shutil
import signal
import subprocess
import time

import psutil

from tests.support.cli import DEADLINE, TSMON, wait_for
from tests.support.files import write_checkpoint
from tests.support.watching import gone_nan
from tsmon.analysis.changes.events import Event
from tsmon.cli.hooks import AT_ONCE, Hook, environment

FIELDS = "event time run path state step kind severity metric value checkpoint message"


def test_a_queued_job_from_start_to_finish_under_nohup(background, tmp_path):
    out = tmp_path / "out"
    line = "exec nohup tsmon watch out --json --until-done --on finished 'sleep 0.5; echo late' <&-"
    watch = background("sh", "-c", line, PYTHONPROFILEIMPORTTIME="1")
    watch.says("watching: no runs yet")
    assert "waiting for it" in watch.err
    watch.process.send_signal(signal.SIGHUP)
    write_checkpoint(out, 50, max_steps=100)
    watch.says('"best"')
    write_checkpoint(out, 100, max_steps=100)
    assert watch.wait() == 0
    assert [(event["event"], event["step"]) for event in watch.events] == [
        ("started", 50),
        ("checkpoint", 50),
        ("best", 50),
        ("checkpoint", 100),
        ("best", 100),
        ("finished", 100),
    ]
    assert all(list(event) == FIELDS.split() for event in watch.events)
    assert watch.events[-1]["checkpoint"] == f"{out}/checkpoint-100"
    assert watch.err.endswith("late\n")
    assert "tsmon.analysis.changes.events" in watch.err and "textual" not in watch.err


def test_an_error_already_present_reaches_a_command_as_variables(background, tmp_path):
    name = "$(touch pasted) 'a\" `b`"
    write_checkpoint(tmp_path / "runs" / name, 150, gone_nan(150), max_steps=200)
    record = "env | grep ^TSMON_ >> seen"
    hooks = ["--on", "warning,nonfinite", record, "--on", "spike,stale", "touch wrong"]
    watch = background(*TSMON, "watch", "runs", "--until-done", *hooks)
    watch.says("error nonfinite: ")
    write_checkpoint(tmp_path / "runs" / name, 200, gone_nan(200), max_steps=200)
    assert watch.wait() == 1
    assert "did not end well: finished, nonfinite" in watch.err
    assert re.fullmatch(r"\S+Z  finished    .*: finished at step 200 of 200, .*", watch.out.splitlines()[-1])
    lines = (tmp_path / "seen").read_text().splitlines()
    seen = dict(line.removeprefix("TSMON_").split("=", 1) for line in lines)
    assert len(lines) == 12 and set(seen) == set(FIELDS.upper().split())
    wanted = {"EVENT": "finding", "RUN": name, "STEP": "110", "VALUE": "NaN", "CHECKPOINT": ""}
    assert {key: seen[key] for key in wanted} == wanted
    assert not (tmp_path / "pasted").exists() and not (tmp_path / "wrong").exists()


def test_commands_that_fail_or_hang_are_reported(background, tmp_path):
    write_checkpoint(tmp_path / "out", 40, max_steps=50)
    hang = "trap '' TERM; sleep 600 & echo $! > pid; wait"
    hooks = ["--on", "finished", hang, "--on", "finished", "exit 3", "--hook-timeout", "1s"]
    watch = background(*TSMON, "watch", "out", "--until-done", *hooks)
    watch.says("1 running")
    write_checkpoint(tmp_path / "out", 50, max_steps=50)
    assert watch.wait() == 0
    assert "the --on finished command for out failed: exit code 3" in watch.err
    assert "is still running after 1s; ending it" in watch.err
    watch.until(lambda: has_ended(tmp_path / "pid"))


def has_ended(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_hung_command_holds_nothing_up_and_ctrl_c_ends_both(background, tmp_path):
    hook = "echo $$ > pid; echo hanging; exec sleep 600"
    watch = background(*TSMON, "watch", "out", "--on", "started", hook, "--hook-timeout", "1h")
    watch.says("watching")
    write_checkpoint(tmp_path / "out", 20)
    watch.says("hanging")
    write_checkpoint(tmp_path / "out", 30)
    watch.says("saved step 30")
    watch.process.send_signal(signal.SIGINT)
    assert watch.wait() == 130 and "Traceback" not in watch.err
    watch.until(lambda: has_ended(tmp_path / "pid"))


def test_a_run_goes_stale_and_comes_back(background, tmp_path):
    watch = background(*TSMON, "watch", "out", "--json", "--stale-after", "2s", "--poll", "0.2")
    watch.says("watching")
    write_checkpoint(tmp_path / "out", 20)
    watch.says('"stale"')
    write_checkpoint(tmp_path / "out", 30)
    watch.until(lambda: len(watch.events) >= 5)
    names = [event["event"] for event in watch.events[:5]]
    assert names == ["started", "checkpoint", "stale", "resumed", "checkpoint"]


def test_a_run_that_is_deleted_ends_badly(background, tmp_path):
    write_checkpoint(tmp_path / "runs" / "old", 100, mtime=time.time() - 9999, max_steps=100)
    watch = background(*TSMON, "watch", "runs", "--until-done", "--stale-after", "3s")
    watch.says("waiting for one to start")
    write_checkpoint(tmp_path / "runs" / "a", 20)
    watch.says("started")
    shutil.rmtree(tmp_path / "runs" / "a")
    assert watch.wait() == 1
    assert "a: its files are gone" in watch.out and "old" not in watch.out


def test_a_dead_host_is_reported_once_and_other_runs_are_still_watched(background, tmp_path):
    fake = tmp_path / "ssh"
    fake.write_text("#!/bin/sh\necho try >> tries\necho 'ssh: Connection refused' >&2\nexit 255\n")
    fake.chmod(0o755)
    write_checkpoint(tmp_path / "out", 20, max_steps=30)
    watch = background(
        *TSMON, "watch", "box:runs", "out", "--until-done", PATH=f"{tmp_path}:{os.environ['PATH']}"
    )
    watch.says("1 running")
    watch.until(lambda: (tmp_path / "tries").read_text().count("try") > 1)
    write_checkpoint(tmp_path / "out", 30, max_steps=30)
    assert watch.wait() == 0
    assert len([line for line in watch.err.splitlines() if line.startswith("tsmon: box")]) == 1, watch.err


def test_a_closed_pipe_ends_a_plain_watch_but_not_a_verdict(tmp_path):
    write_checkpoint(tmp_path, 150, gone_nan(150), max_steps=200)
    reader, writer = os.pipe()
    os.close(reader)
    plain = subprocess.run(
        [*TSMON, "watch", tmp_path], stdout=writer, stderr=subprocess.PIPE, timeout=DEADLINE
    )
    assert (plain.returncode, plain.stderr) == (0, b"tsmon: watching 1 run, 1 running\n")
    with subprocess.Popen(
        [*TSMON, "watch", tmp_path, "--until-done"], stdout=writer, stderr=subprocess.PIPE
    ) as one:
        os.close(writer)
        one.stderr.readline()
        write_checkpoint(tmp_path, 200, gone_nan(200), max_steps=200)
        try:
            assert one.wait(DEADLINE) == 1
        finally:
            one.kill()


def test_a_burst_of_events_is_queued_and_none_is_lost(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hook = Hook(["stale"], 'echo "$TSMON_STEP" >> seen', timeout=DEADLINE)
    for step in range(3 * AT_ONCE):
        hook.offer(Event("stale", "a", "/a", "stale", step), {"step": step})
    hook.poll()
    assert (
        len(wait_for(lambda: (tmp_path / "seen").exists() and (tmp_path / "seen").read_text()).split())
        <= AT_ONCE
    )
    wait_for(lambda: hook.poll() or not hook.unfinished)
    assert sorted(map(int, (tmp_path / "seen").read_text().split())) == list(range(3 * AT_ONCE))


def test_any_text_fits_in_a_variable():
    variables = environment({"metric": "a\0\ud800", "message": "x" * 10**6, "path": "/a\n\udcff", "step": 0})
    assert variables.pop(b"TSMON_MESSAGE") == b"x" * 4000
    assert variables == {b"TSMON_METRIC": b"a\\x00\\ud800", b"TSMON_PATH": b"/a\n\xff", b"TSMON_STEP": b"0"}


def test_a_command_on_best_never_runs_without_a_checkpoint():
    hook = Hook(["best"], "true", 60)
    event = Event("best", "a", "/a", "running", 50)
    hook.offer(event, {})
    assert hook.unfinished == 0
    hook.offer(event._replace(checkpoint="/a/checkpoint-50"), {})
    assert hook.unfinished == 1
