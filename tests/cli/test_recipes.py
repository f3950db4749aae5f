"""The manual's scripts that wait for a run in `out/`, taken from the pages and run."""

import re
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.cli import environment
from tests.support.files import history, write_checkpoint
from tests.support.manual import RECIPE_PLACES, recipe
from tests.support.watching import gone_nan
from tests.support.weights import safetensors, write_files

RECIPES = {name: recipe(*place) for name, place in RECIPE_PLACES.items()}


@pytest.fixture
def fakes(tmp_path):
    """Puts shell scripts first on a PATH, which it returns."""

    def install(**scripts):
        (tmp_path / "bin").mkdir()
        for name, body in scripts.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        return f"{tmp_path / 'bin'}:{environment()['PATH']}"

    return install


@pytest.fixture
def phone():
    """The address of a server on loopback, and the bodies posted to it."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/topic", posts
        server.shutdown()


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_phone_hears_of_a_nan_and_of_the_end(background, tmp_path, phone):
    url, posts = phone
    write_checkpoint(tmp_path / "out", 100, max_steps=200)
    script = background("sh", "-c", RECIPES["phone"] + "wait $!", NOTIFY_URL=url, no_proxy="*", NO_PROXY="*")
    log = tmp_path / "watch.log"
    script.until(lambda: log.exists() and "1 running" in log.read_text())
    write_checkpoint(tmp_path / "out", 150, gone_nan(150), max_steps=200)
    script.until(lambda: posts)
    write_checkpoint(tmp_path / "out", 200, gone_nan(200), max_steps=200)
    assert script.wait() == 1
    assert posts[0].startswith("out: ") and "NaN" in posts[0] and "110" in posts[0]
    assert posts[1:] == ["out: finished at step 200 of 200, with an error (nonfinite)"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_phone_hears_of_a_run_that_died(background, tmp_path, phone):
    url, posts = phone
    recipe = RECIPES["phone"].replace("--until-done", "--until-done --stale-after 2s")
    script = background("sh", "-c", recipe + "wait $!", NOTIFY_URL=url, no_proxy="*", NO_PROXY="*")
    log = tmp_path / "watch.log"
    script.until(lambda: log.exists() and "watching" in log.read_text())
    write_checkpoint(tmp_path / "out", 100)
    assert script.wait() == 1
    assert len(posts) == 1 and re.fullmatch(r"out: no update for \d+s, at step 100 of 1000", posts[0])


def test_a_nan_cancels_the_job_and_one_overflow_does_not(background, tmp_path, fakes):
    path = fakes(
        scancel='echo "$@" > new; mv new cancelled',
        python="until [ -e cancelled ]; do sleep 0.1; done; exit 7",
    )
    script = background("sh", "-c", RECIPES["cancel"], PATH=path, SLURM_JOB_ID="123")
    script.says("watching")
    overflowed = history(100)
    overflowed[1]["grad_norm"] = float("inf")
    write_checkpoint(tmp_path / "out", 100, overflowed)
    script.says("note nonfinite")
    write_checkpoint(tmp_path / "out", 101, overflowed)
    script.says("saved step 101")
    assert not (tmp_path / "cancelled").exists()
    write_checkpoint(tmp_path / "out", 150, overflowed + gone_nan(150)[len(overflowed) :])
    assert script.wait() == 7
    assert (tmp_path / "cancelled").read_text() == "123\n"


@pytest.mark.parametrize("healthy", [True, False])
def test_the_best_checkpoint_is_evaluated_after_a_good_end(background, tmp_path, fakes, healthy):
    script = background("sh", "-c", RECIPES["evaluate"], PATH=fakes(python='echo "$@" > called'))
    script.says("watching")
    write_checkpoint(tmp_path / "out", 100, max_steps=200)
    script.says("started")
    write_files(tmp_path / "out/checkpoint-200", {"model.safetensors": safetensors()})
    write_checkpoint(tmp_path / "out", 200, history(200) if healthy else gone_nan(200), max_steps=200)
    write_files(tmp_path / "out", {"model.safetensors": safetensors()})  # or the watch waits for it a while
    assert script.wait() == (0 if healthy else 1)
    calls = [path.read_text() for path in tmp_path.glob("called")]
    assert calls == [f"evaluate.py --model {tmp_path}/out/checkpoint-200\n"] * healthy


@pytest.mark.parametrize(("age", "mailed"), [(0, False), (7210, True)])
def test_cron_mails_only_trouble(background, tmp_path, age, mailed):
    (tmp_path / ".local" / "bin").mkdir(parents=True)
    (tmp_path / ".local" / "bin" / "tsmon").symlink_to(shutil.which("tsmon", path=environment()["PATH"]))
    write_checkpoint(tmp_path / "out", 100, mtime=time.time() - age)
    line = RECIPES["cron"].split(maxsplit=5)[5]
    assert not re.search(r"(?<!\\)%", line)  # cron ends the command at a bare %
    script = background("sh", "-c", line.replace("\\%", "%"), HOME=str(tmp_path), PATH="/usr/bin:/bin")
    script.wait()
    assert "no update for 2h" in script.out if mailed else script.out + script.err == ""


@pytest.mark.parametrize(("runs", "code"), [("hp-search", 0), ("sweep", 1)])
def test_ci_gets_a_summary_and_a_verdict(background, tmp_path, real, runs, code):
    (tmp_path / "out").symlink_to(real / runs)
    assert background("sh", "-ec", RECIPES["ci"], GITHUB_STEP_SUMMARY="summary.md").wait() == code
    assert "| learning_rate |" in (tmp_path / "summary.md").read_text()
