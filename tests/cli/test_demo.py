import os
import re
import shutil
import signal
import tempfile
import threading
import time

import pytest

from tests.support.cli import run_tsmon, wait_for
from tests.support.live import kinds, read_runs, watching
from tests.support.pickles import pickle_of
from tsmon.analysis.comparison.params import differing_params
from tsmon.analysis.comparison.ranking import compare
from tsmon.cli.commands import demo
from tsmon.cli.commands.demo import LIVE, LOG, STATE, Replay, recordings
from tsmon.cli.main import main

RECORDED = recordings()
STORY = {
    "bad-shard": ["spike"],
    "empty-doc": ["nonfinite"],
    "lr-3e-4": [],
    "lr-5e-2": [],
    "lr-5e-3": [],
    "small-data": ["overfit"],
    "lr-3e-4-s2": [],
    "lr-5e-2-s2": [],
    "lr-5e-3-s2": [],
    "bad-token": ["died"],
    "grpo": ["reward_collapse", "degenerate"],
    "lstm": [],
}


def contents(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.glob("*/**/*") if path.is_file()}


def story(runs):
    return {
        name: [found.kind for found in run.findings if found.severity != "note"] for name, run in runs.items()
    }


def replayed(directory, seconds):
    """The runs as they are this long after the demo opened."""
    now = time.time()
    Replay(RECORDED, directory, now - seconds).advance(now)
    return read_runs(directory)


def test_recordings_are_small_and_name_no_machine():
    files = contents(RECORDED)
    assert sum(map(len, files.values())) < 2_500_000
    files = {name: data for name, data in files.items() if not re.search(r"parquet$|^lstm/", name)}
    assert not re.search(rb"[\s\"']/\w+/", files.pop(f"bad-token/{LOG}"))
    assert {os.path.basename(name) for name in files} == {STATE, "config.json", "training_args.bin"}
    for name, data in files.items():
        text = pickle_of(data) if name.endswith(".bin") else data
        # A host name would come with a path too: it is in the default logging_dir, under runs/.
        paths = re.findall(rb"[\w.-]*(?:/[\w.-]{3,})+", text)
        paths = [
            path for path in paths if not re.match(rb"(clip_ratio|completions|rewards)/", path)
        ]  # metrics
        assert all(re.fullmatch(rb"[\w-]+/checkpoint-\d+", path) for path in paths), (name, paths)


def test_recordings_tell_the_story_after_a_clone(tmp_path):
    shutil.copytree(RECORDED, tmp_path / "clone", copy_function=shutil.copyfile)
    runs = read_runs(tmp_path / "clone")
    assert story(runs) == STORY
    assert runs.pop("bad-token").failure.message == "IndexError: index out of range in self"
    assert runs.pop("grpo").best.metric == "reward"
    assert runs.pop("lstm").framework.name == "lightning"
    for run in runs.values():
        assert run.state == "finished"
        assert len(run.metrics["loss"]) == 240
        assert "eval_accuracy" in run.metrics
        assert run.best.checkpoint
    sweep = [run for name, run in runs.items() if "lr-" in name]
    assert set(differing_params(sweep)) == {"learning_rate", "seed"}
    assert {run.name for run in compare(sweep).groups[0].runs} == {"lr-5e-3", "lr-5e-3-s2"}


def test_readme_gives_the_recorded_best_values():
    lines = (RECORDED / "README.md").read_text().splitlines()
    for name, run in read_runs(RECORDED).items():
        (row,) = [line for line in lines if line.startswith(f"| `{name}`")]
        assert name in ("grpo", "lstm") or f"{run.best.value:.3f} at step {run.best.step}" in row


def test_first_screen(tmp_path):
    runs = replayed(tmp_path, 0)
    assert story(runs) == STORY | {"empty-doc": [], "bad-token": []}
    assert runs.pop("lstm").status == "ended"
    for name, run in runs.items():
        assert run.state == ("running" if name in LIVE else "finished")
        assert run.params["effective_batch_size"] == 16
    for name, cue in LIVE.items():
        assert runs[name].step == cue.start
        assert name == "bad-token" or runs[name].steps_per_second == pytest.approx(25 / cue.pace, rel=0.01)
        assert 30 < runs[name].eta_seconds < 240


def test_the_demo_has_a_best_to_name(tsmon, tmp_path):
    Replay(RECORDED, tmp_path, time.time())
    assert tsmon("best", "lr-5e-3").out.startswith(f"{tmp_path}/lr-5e-3/checkpoint-")


def test_the_nan_and_then_the_death_arrive_early(tmp_path):
    assert story(replayed(tmp_path / "sooner", 16)) == STORY | {"bad-token": []}
    assert story(replayed(tmp_path / "later", 30)) == STORY


def test_replay_ends_as_the_real_training_did(tmp_path):
    """Byte for byte, so the rebuilt checkpoints and their rotation are the Trainer's own."""
    replay = Replay(RECORDED, tmp_path, 1e9)
    replay.advance(1e9 + 120)
    assert not (tmp_path / "bad-shard" / STATE).exists()
    replay.advance(1e9 + 240)
    assert replay.next_due is None
    replayed = {name: data for name, data in contents(tmp_path).items() if "safetensors" not in name}
    assert replayed == contents(RECORDED)


def test_replay_reaches_the_watcher_and_stops_when_told(tmp_path):
    replay = Replay(RECORDED, tmp_path, time.time() - 14)
    with watching(tmp_path) as live:
        live.until(lambda now: len(now.runs) == len(STORY))
        with replay.playing():
            live.until(lambda now: any("nonfinite" in kinds(run) for run in now.runs))
    assert replay.next_due is not None


def test_replay_that_cannot_write_says_so_at_the_end(tmp_path, capsys):
    replay = Replay(RECORDED, tmp_path, time.time() - 10)
    for name, cue in LIVE.items():
        (tmp_path / name / f"checkpoint-{cue.start + 25}").touch()
    with replay.playing():
        wait_for(lambda: "tsmon-demo" not in [thread.name for thread in threading.enumerate()])
    assert "replay stopped early" in capsys.readouterr().err


def test_missing_recordings_give_a_message(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "recordings", lambda: tmp_path / "demo_runs")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert main(["demo"]) == 2
    assert re.search("cannot set up the demo.*demo_runs", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_without_a_terminal_it_lists_the_runs(tmp_path):
    result = run_tsmon("demo", TMPDIR=str(tmp_path))
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout.count(b"running") == len(LIVE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", ["q", "SIGHUP", "SIGKILL"])
def test_every_exit_removes_the_directory(tty, tmp_path, ending):
    terminal = tty("demo", TMPDIR=str(tmp_path))
    terminal.expect("bad-shard")
    assert list(tmp_path.iterdir())
    if ending == "q":
        terminal.send("q")
    else:
        terminal.process.send_signal(signal.Signals[ending])
    terminal.wait()
    assert b"Traceback" not in terminal.output
    wait_for(lambda: not list(tmp_path.iterdir()))
