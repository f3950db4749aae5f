"""Real processes around a training: which of them keep a run alive, and for how long."""

import subprocess
import sys

from tests.support.files import history, write_checkpoint
from tests.support.jobs import job_of, needs_proc, statuses
from tests.support.jobs import shell as shell
from tests.support.live import watching
from tests.support.printing import with_bar, write_log
from tsmon.collect.monitor import read_once

pytestmark = needs_proc

WAIT = f"exec {sys.executable} -c 'import time; time.sleep(60)'"


def test_a_run_is_not_over_while_its_process_has_yet_to_write_the_model(shell, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    shell(f"{WAIT} --output_dir out >> out/train.log")
    write_checkpoint(out, 100)
    with watching(out) as live:
        job_of(live)
        write_checkpoint(out, 1000)
        assert live.until_run(lambda run: run.step == 1000).status == "running"
        (out / "model.safetensors").write_bytes(b"weights")
        assert not live.until_run(lambda run: run.status == "finished").closing


def test_an_upload_that_began_before_the_first_save_is_not_the_training(shell, tmp_path):
    out = tmp_path / "out"
    upload = shell(f"{WAIT} --output_dir out")
    write_log(out / "train.log", with_bar(history(50)))
    with watching(out) as live:
        job_of(live)
        write_checkpoint(out, 50)
        live.until_run(lambda run: run.checkpoints)
        upload.kill()
        live.until(lambda now: not any(job.memory for job in now.jobs.values()))
        write_log(out / "train.log", with_bar(history(60)))
        live.until_run(lambda run: run.step == 60)
    assert statuses(live) == {"running"}


def test_what_a_live_process_was_given_is_in_use_though_every_run_has_ended(tmp_path):
    checkpoint = write_checkpoint(tmp_path, 1000, mtime=1e9).parent
    command = [sys.executable, "-c", "print(flush=True); input()", "--model", checkpoint]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        assert str(checkpoint) in read_once([str(tmp_path)]).in_use
        server.communicate(b"\n")
    assert str(checkpoint) not in read_once([str(tmp_path)]).in_use
