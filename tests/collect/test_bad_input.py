"""State files as people really save them, and as accidents leave them."""

import json
import math
import os
import subprocess
import sys
import time

import pytest

from tests.support.files import history, state_text, write_checkpoint, write_state
from tests.support.live import points, read_run, read_runs

LONG_AGO = time.time() - 86400
ROWS = [
    *history(3000),
    {"step": 3010, "loss": math.nan, "grad_norm": -math.inf, "note": 'é }, {"log_history": ['},
]
TEXT = state_text(ROWS, max_steps=5000)

VARIANTS = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without a mark": TEXT.encode("utf-16-be"),
    "minified": json.dumps(json.loads(TEXT), separators=(",", ":")).encode(),
    "reordered": json.dumps(dict(reversed(json.loads(TEXT).items())), indent="\t").encode(),
    "latin-1": json.dumps(json.loads(TEXT), ensure_ascii=False).encode("latin-1"),
    "long fields": state_text(ROWS, max_steps=5000, a=["x"] * 30000, z=[{"y": 1}] * 30000).encode(),
}
DAMAGE = {
    "empty": b"",
    "cut off": TEXT[: TEXT.rindex('"grad_norm":') + 12].encode(),
    "zero bytes": bytes(len(TEXT)),
    "ends in zero bytes": TEXT[:20000].encode() + bytes(4096),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "no trainer state": b'{"messages": []}',
    "not JSON": b"<html>",
    "invalid JSON": TEXT.replace('"step": 1500', '"step": ?').encode(),
    "nested too deeply": b'{"log_history": [' + b"[" * 100_000 + b"]" * 100_000 + b"]}",
    "nested more than": state_text([{"step": 1, "a": json.loads('{"a":' * 30 + "1" + "}" * 30)}]).encode(),
    "10,000 metrics": state_text([{"step": 4000, **{f"m{index}": 1 for index in range(10_001)}}]).encode(),
}


def put(directory, data):
    directory.mkdir(parents=True)
    path = directory / "trainer_state.json"
    path.write_bytes(data)
    os.utime(path, (LONG_AGO, LONG_AGO))
    return path


def unreadable(run):
    (finding,) = [finding for finding in run.findings if finding.kind == "unreadable"]
    return finding


@pytest.mark.parametrize("variant", VARIANTS)
def test_another_way_of_saving_gives_the_same_run(tmp_path, variant):
    put(tmp_path / "clean", TEXT.encode())
    put(tmp_path / "other", VARIANTS[variant])
    clean, other = read_runs(tmp_path).values()
    assert (other.metrics, other.step, other.max_steps) == (clean.metrics, 3010, 5000)
    assert other.findings == clean.findings


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_and_the_newest_good_checkpoint_stands(tmp_path, cause):
    write_checkpoint(tmp_path / "saved", 100, mtime=LONG_AGO - 60)
    write_checkpoint(tmp_path / "untouched", 100)
    paths = {name: put(tmp_path / name / "checkpoint-4000", DAMAGE[cause]) for name in ("saved", "lost")}
    runs = read_runs(tmp_path)
    assert (runs["saved"].step, len(runs["saved"].checkpoints), runs["lost"].state) == (100, 1, "unreadable")
    assert runs["untouched"].findings == ()
    for name, severity in (("saved", "warning"), ("lost", "error")):
        finding = unreadable(runs[name])
        assert finding.severity == severity
        assert finding.message.startswith(f"{paths[name]}: ")
        assert cause in finding.message


def test_a_file_that_was_torn_just_now_is_waited_for_and_then_named(tmp_path):
    (tmp_path / "trainer_state.json").write_text(TEXT[:100])
    assert "cut off" in unreadable(read_run(tmp_path)).message


def test_a_fifo_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "trainer_state.json")
    assert "not a regular file" in unreadable(read_run(tmp_path)).message


def test_a_file_beyond_the_size_limit_is_refused_unread(tmp_path):
    with put(tmp_path / "run", TEXT.encode()).open("r+b") as file:
        file.truncate(2 << 30)
    assert "beyond the limit" in unreadable(read_run(tmp_path)).message


def test_weights_given_as_a_path_are_refused(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"\x08\0\0\0\0\0\0\0{}      " + bytes(10_000))
    assert "not JSON" in unreadable(read_run(tmp_path / "model.safetensors")).message


@pytest.mark.parametrize("absurd", [1e308, -1e308, 1e-320, math.nan, math.inf])
def test_absurd_clocks_and_counts_give_no_absurd_figures(tmp_path, absurd):
    counters = ("train_runtime", "num_tokens", "eval_runtime", "epoch")
    rows = [{"step": step, "loss": 1.0, **dict.fromkeys(counters, absurd * step / 4)} for step in (1, 2, 3)]
    write_state(tmp_path, rows, epoch=absurd)
    run = read_run(tmp_path)
    assert (run.step, run.steps_per_second, run.eta_seconds, run.axes) == (3, None, None, {})


def test_a_name_that_is_not_utf_8_is_still_a_run(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    write_checkpoint(tmp_path / name, 100)
    assert read_run(tmp_path).name == name


def test_permission_errors_are_named(tmp_path):
    write_checkpoint(tmp_path / "run", 100)
    write_checkpoint(tmp_path / "run", 200).chmod(0)
    write_checkpoint(tmp_path / "run", 300).parent.chmod(0)
    write_checkpoint(tmp_path / "private", 100).parents[1].chmod(0)
    # Root ignores permissions, unless it gives up the capabilities that let it.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*as_user, sys.executable, "-m", "tsmon", "ls", "--json", tmp_path], capture_output=True
    )
    for path in ("run/checkpoint-300", "private"):
        (tmp_path / path).chmod(0o700)
    (run,) = json.loads(done.stdout)["runs"]
    assert run["step"] == 100
    assert [finding["message"] for finding in run["findings"]] == [
        f"{tmp_path}/run/checkpoint-200/trainer_state.json: Permission denied",
        f"{tmp_path}/run/checkpoint-300: Permission denied",
    ]
    assert f"{tmp_path}/private: Permission denied" in done.stderr.decode()


def test_only_numbers_become_metrics_and_every_one_is_kept(tmp_path):
    odd = {"flag": True, "text": "ok", "list": [1], "huge": 10**400}
    rows = [
        {"step": 1, "loss": "2.5", "kl": None, "f1": {"a": 0.1, "b": {"c": 0.2}}, **odd},
        {"step": 2, "loss": 2, "kl": 0.5, "f1": {"a": 0.3}, **odd},
        {"step": 2, "loss": 1.5},
        {"predict_f1": 0.7, "epoch": 1.0},
        "no row",
    ]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": rows}))
    run = read_run(tmp_path)
    assert {name: points(run, name) for name in run.metrics} == {
        "loss": [(1, 2.5), (2, 2), (2, 1.5)],
        "f1/a": [(1, 0.1), (2, 0.3)],
        "f1/b/c": [(1, 0.2)],
        "kl": [(2, 0.5)],
    }
    assert run.off_curve == (("predict_f1", None, 0.7, 1.0, "no_step"),)


def test_steps_that_go_back_supersede_the_later_ones(tmp_path):
    write_state(tmp_path, [{"step": step, "loss": loss} for step, loss in ((1, 5), (2, 4), (3, 3), (2, 2))])
    run = read_run(tmp_path)
    assert points(run) == [(1, 5), (2, 2)]
    assert [(logged.step, logged.value, logged.why) for logged in run.off_curve] == [
        (2, 4, "superseded"),
        (3, 3, "superseded"),
    ]


def test_the_summary_and_an_evaluation_of_the_best_weights_stay_off_the_curves(tmp_path):
    summary = {"step": 100, "train_loss": 9.0, "train_runtime": 5.0}
    after = {"step": 100, "eval_loss": 0.1}
    write_state(tmp_path / "evaluated", [*history(100), summary, after])
    write_state(tmp_path / "only at the end", [*history(100, eval_every=0), summary, after])
    write_state(tmp_path / "summary", [summary])
    evaluated, at_end, short = read_runs(tmp_path).values()
    assert (points(evaluated, "eval_loss")[-1], "train_loss" in evaluated.metrics) == ((100, 2.1), False)
    assert points(at_end, "eval_loss") == [(100, 0.1)]
    assert (short.metrics, "closing summary" in short.remarks[0]) == ({}, True)


def test_an_evaluation_with_only_timings_is_explained(tmp_path):
    write_state(tmp_path, [{"step": 10, "loss": 1.0}, {"step": 10, "eval_runtime": 3.0}])
    run = read_run(tmp_path)
    assert (run.best, "no loss or score" in run.remarks[0]) == (None, True)
