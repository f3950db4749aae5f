"""What one tsmon saw of a real process, and what the next ones then say."""

import os
import shutil
import signal
import stat
from pathlib import Path

import psutil
import pytest

import tsmon as api
from tests.support.cli import wait_for
from tests.support.files import history, write_checkpoint
from tests.support.jobs import TRAIN, job_of, needs_proc, saved
from tests.support.jobs import shell as shell
from tests.support.live import watching
from tests.support.sshd import needs_sshd, serving
from tsmon.userdata.journal import Journal

pytestmark = needs_proc


def listed(tsmon, *paths):
    return {run["name"]: run for run in tsmon("ls", "--json", *paths).json["runs"]}


def status(tsmon, path):
    (run,) = listed(tsmon, path).values()
    return run["status"]


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


@pytest.fixture
def killed(shell, tmp_path):
    """A run with nothing but checkpoints, whose death a monitor saw."""
    process = shell(f"exec {TRAIN} --output_dir runs/out --token hunter2")
    out = saved(tmp_path / "runs/out")
    with watching(out, journal=Journal()) as live:
        job_of(live)
        kill(process.pid)
        live.until_run(lambda run: run.status == "failed")
    return out


def test_every_command_agrees_with_the_monitor_and_none_writes_again(tsmon, killed):
    directory = Path(Journal().directory)
    files = sorted(directory.iterdir())
    check = tsmon("check", killed)
    assert check.code == 1 and "is gone" in check.out
    assert status(tsmon, killed) == api.load(killed)[0].status == "failed"
    assert sorted(directory.iterdir()) == files
    assert {stat.S_IMODE(path.stat().st_mode) for path in (directory, *files)} == {0o700, 0o600}
    assert not any("hunter2" in path.read_text() for path in files)


def test_a_death_follows_a_rename_but_no_copy_and_no_new_training(tsmon, killed):
    shutil.copytree(killed, killed.with_name("copy"))
    killed.rename(killed.with_name("moved"))
    write_checkpoint(killed, 50, history(50, scale=2))
    statuses = {name: run["status"] for name, run in listed(tsmon, "runs").items()}
    assert statuses == {"moved": "failed", "copy": "running", "out": "running"}


@needs_sshd
def test_a_death_is_known_over_ssh_too(tsmon, killed, tmp_path):
    with serving(tmp_path / "ssh") as server:
        server.add_host("box")
        assert status(tsmon, f"box:{killed}") == "failed"


def test_a_relaunch_undoes_a_death_and_its_own_is_noticed_later(tsmon, shell, killed):
    process = shell(f"exec {TRAIN} --output_dir runs/out --resume > runs/out/train.log 2>&1")
    wait_for(lambda: status(tsmon, killed) == "running")
    wait_for(lambda: "loss" in (killed / "train.log").read_text())
    os.kill(process.pid, signal.SIGSTOP)
    assert status(tsmon, killed) == "running"
    kill(process.pid)
    assert f"(pid {process.pid}) is gone" in tsmon("check", killed).out


def test_progress_on_another_machine_undoes_a_death(tsmon, killed):
    last = max(killed.glob("*/trainer_state.json"), key=os.path.getmtime)
    rows = [{**row, "loss": round(row["loss"], 4)} for row in history(5000, eval_every=0)]
    write_checkpoint(killed, 5000, rows, last.stat().st_mtime + 30, max_steps=100_000)
    assert status(tsmon, killed) == "running"


def test_a_process_of_another_boot_is_not_called_gone(tsmon, shell, tmp_path):
    process = shell(f"exec {TRAIN} --output_dir out > train.log 2>&1")
    assert status(tsmon, saved(tmp_path / "out")) == "running"
    kill(process.pid)
    (file,) = Path(Journal().directory).iterdir()
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    file.write_text(file.read_text().replace(boot, "another"))
    assert status(tsmon, "out") == "running"


@pytest.mark.parametrize("fault", ["damaged", "unwritable", "hanging"])
def test_a_bad_journal_costs_only_what_it_remembered(tsmon, shell, tmp_path, fault):
    directory = Path(Journal().directory)
    directory.parent.mkdir(parents=True)
    if fault == "unwritable":
        directory.touch()
    else:
        directory.mkdir()
        (os.mkfifo if fault == "hanging" else Path.touch)(directory / "1.json")
    shell(f"exec {TRAIN} --output_dir out")
    result = tsmon("check", saved(tmp_path / "out"))
    assert result.code == 0 and "running" in result.out and "journal" not in result.err
    if fault == "damaged":
        assert [path.suffix for path in directory.iterdir()] == [".json"]
    elif fault == "hanging":
        (directory / "1.json").write_text("")  # lets its thread end
