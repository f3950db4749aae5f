"""`tsmon du` on real directories. Each test gives one checkpoint a reason to stay."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.cli import environment
from tests.support.files import history, restore_real, write_checkpoint
from tests.support.sshd import needs_sshd, serving
from tests.support.weights import sharded, write_files
from tsmon.collect.disk_usage import measure
from tsmon.collect.files import Files
from tsmon.collect.monitor import read_once
from tsmon.model.job import Failure, Job
from tsmon.model.snapshot import Snapshot

KIB = 1024
STEPS = (50, 100, 150, 200, 250, 300)
OLD = time.time() - 3 * 86400


def rows_with_best_at_200():
    rows = history(300)
    for row in rows:
        if "eval_loss" in row and row["step"] > 200:
            row["eval_loss"] = 1.61 + row["step"] / 1e5
    return rows


def trained(run, rows=None, steps=STEPS, max_steps=300, mtime=OLD):
    """A finished run whose best is checkpoint-200, so that 50, 100, 150 and 250 could go."""
    rows = rows or rows_with_best_at_200()
    for step in steps:
        so_far = [row for row in rows if row["step"] <= step]
        folder = write_checkpoint(run, step, so_far, mtime + step, max_steps=max_steps).parent
        (folder / "model.safetensors").write_bytes(os.urandom(64 * KIB))
        (folder / "optimizer.pt").write_bytes(os.urandom(128 * KIB))
        for name in ("scheduler.pt", "rng_state.pth"):
            (folder / name).write_bytes(b"x")
    return run


@pytest.fixture
def run(tmp_path):
    return trained(tmp_path / "runs" / "a")


@pytest.fixture
def spare(tsmon):
    """The steps of run `a` that could go."""

    def call(*words):
        result = tsmon("du", *(words or ["runs"]), "--spare")
        return [
            int(line.rpartition("-")[2]) for line in result.out.splitlines() if re.search(r"/a/[^/]+$", line)
        ]

    return call


def reasons(tsmon):
    (record,) = (one for one in tsmon("du", "runs", "--json").json["runs"] if one["name"] == "a")
    return {os.path.basename(one["path"]): one["keep"] for one in record["checkpoints"] if not one["spare"]}


def test_the_best_and_the_last_stay(tsmon, run, spare):
    assert spare() == [50, 100, 150, 250]
    assert reasons(tsmon) == {"checkpoint-200": ["best"], "checkpoint-300": ["last", "holds the history"]}


def test_sizes_agree_with_the_systems_du(tsmon, run):
    (run / "notes.txt").write_bytes(os.urandom(20 * KIB))
    os.link(run / "checkpoint-300" / "model.safetensors", run / "model.safetensors")
    report = tsmon("du", "runs", "--json").json
    listed = subprocess.run(["du", "-skc", *run.iterdir()], capture_output=True, text=True, check=True)
    assert report["bytes"] / KIB == pytest.approx(int(listed.stdout.split()[-2]), abs=1)
    assert report["weights_bytes"] == pytest.approx(6 * 64 * KIB, rel=0.1)
    assert report["optimizer_bytes"] == pytest.approx(6 * 128 * KIB, rel=0.1)
    assert report["spare_bytes"] == sum(
        one["bytes"] for one in report["runs"][0]["checkpoints"] if one["spare"]
    )


def test_a_hard_link_frees_nothing(tsmon, run):
    before = tsmon("du", "runs", "--json").json
    os.link(run / "checkpoint-50" / "model.safetensors", run.parent / "copy.safetensors")
    after = tsmon("du", "runs", "--json").json
    assert before["spare_bytes"] - after["spare_bytes"] == before["weights_bytes"] / 6


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("a/favourite", "checkpoint-100"),
        ("favourite", "a/checkpoint-100"),
        ("deploy/v1/model.safetensors", "../../a/checkpoint-100/model.safetensors"),
        ("a/checkpoint-300/tokenizer.json", "../checkpoint-100/scheduler.pt"),
        ("b/checkpoint-100", "../a/checkpoint-100"),
    ],
)
def test_what_a_link_leads_to_stays(run, spare, link, target):
    (run.parent / link).parent.mkdir(parents=True, exist_ok=True)
    (run.parent / link).symlink_to(target)
    assert spare() == [50, 150, 250]


def test_a_link_beside_the_path_counts_too(run, spare):
    (run.parent / "favourite").symlink_to("a/checkpoint-100")
    assert spare("runs/a") == [50, 150, 250]


def adapter(base):
    return json.dumps({"base_model_name_or_path": str(base)}).encode()


@pytest.mark.parametrize("path", ["runs", "runs/a"])
@pytest.mark.parametrize(
    "files",
    [
        {"models/prod": "../runs/a/checkpoint-100"},
        {"models/v1/model.safetensors": "../../runs/a/checkpoint-100/model.safetensors"},
        {"adapters/french/adapter_config.json": adapter("runs/a/checkpoint-100")},
        {
            "runs/new est": "a",
            "runs/lora/checkpoint-9/adapter_config.json": adapter("runs/new est/checkpoint-100"),
        },
        {"deploy/serve.yaml": b"model: ./runs/a/checkpoint-100\n"},
        {"src/serve.py": b'model = load("runs/a/checkpoint-100")  # or load("checkpoint-50")'},
        {"evaluate.sbatch": b"python evaluate.py --model=runs/a/checkpoint-100/ --batch 8\n"},
    ],
)
def test_what_the_project_around_it_needs_stays(tmp_path, run, spare, path, files):
    write_files(tmp_path, files)
    assert spare(path) == [50, 150, 250]


@pytest.mark.parametrize("base", ["/old/disk/a/checkpoint-100", "$OUT/checkpoint-100"])
def test_a_path_that_leads_nowhere_counts_by_its_end(tmp_path, spare, base):
    # Too deep for other tests to find, which lie beside this one.
    folder = trained(tmp_path / "x/y/z/runs/a").parent
    write_files(folder, {"lora/adapter_config.json": adapter(base), "b.sh": b"cp /old/b/checkpoint-150 ."})
    assert spare(folder) == [50, 150, 250]


def test_what_a_live_process_uses_stays_under_any_name(tmp_path, run):
    (tmp_path / "latest").symlink_to(run)
    snapshot = read_once([str(tmp_path / "latest")])._replace(in_use=frozenset({f"{run}/checkpoint-100"}))
    (use,) = measure(Files(), snapshot.runs, snapshot, time.time()).values()
    assert [checkpoint.step for checkpoint in use.spare] == [50, 150, 250]


def test_a_checkpoint_that_a_process_resumes_from_stays(run, spare):
    resuming = [sys.executable, "-c", "input()", "--resume_from_checkpoint", run / "checkpoint-100"]
    with subprocess.Popen(resuming, stdin=subprocess.PIPE) as job:
        assert spare() == [50, 150, 250]
        job.kill()


def test_nothing_goes_while_a_path_is_missing(tsmon, run):
    result = tsmon("du", "runs", "not-mounted", "--spare")
    assert result[:2] == (2, "") and "may need these checkpoints" in result.err
    assert tsmon("du", "runs", "not-mounted", "--json").json["spare_bytes"] == 0


@pytest.mark.parametrize(
    ("words", "steps"),
    [
        (["runs/a", "--tag", "keep"], []),
        (["runs", "--tag", "to-keep"], []),
        (["runs/a", "KEEP all of these"], []),
        (["runs/a", "don't delete"], []),
        (["runs/a", "ckpt 100 and step 0.15k are in the paper"], [50, 250]),
        (["runs/a", "--tag", "checkpoint-250"], [50, 100, 150]),
        (["runs/a", "for the bookkeeping model, 1000 examples"], [50, 100, 150, 250]),
    ],
)
def test_the_users_words_keep(tsmon, run, spare, words, steps):
    assert tsmon("note", *words).code == 0
    assert spare() == steps


@pytest.mark.parametrize("name", [".keep", "DO_NOT_DELETE.txt"])
def test_a_file_that_says_keep_keeps_the_run(run, spare, name):
    (run / name).touch()
    assert spare() == []


def test_nothing_goes_if_the_direction_contradicts_the_name(tsmon, run):
    write_checkpoint(
        run, 300, rows_with_best_at_200(), OLD + 300, max_steps=300, best_metric=history(50)[-1]["eval_loss"]
    )
    result = tsmon("du", "runs", "--spare")
    assert result[:2] == (0, "") and "took a higher eval_loss as better" in result.err


def test_when_the_best_and_the_last_lack_a_small_shard_a_whole_one_stays(tsmon, run, spare):
    for step in STEPS:
        missing = {"model-00020-of-00020.safetensors": None} if step >= 200 else {}
        (run / f"checkpoint-{step}/model.safetensors").unlink()
        write_files(run / f"checkpoint-{step}", sharded(20) | missing)
    assert spare() == [50, 100, 250]
    assert reasons(tsmon)["checkpoint-200"][-1] == "its weights are not whole"
    (found,) = tsmon("ls", "runs", "--json").json["runs"][0]["findings"]
    assert found["kind"] == "best_missing" and "has no whole weights on disk" in found["message"]


@pytest.mark.parametrize("name", ["tokenizer.json", "pytorch_model.bin"])
def test_a_checkpoint_with_the_only_copy_of_a_file_stays(run, spare, name):
    (run / "checkpoint-100" / name).write_text("{}")
    assert spare() == [50, 150, 250]


def test_under_zero_3_the_partitions_are_the_weights_until_they_are_gathered(tsmon, run):
    sizes = {"zero_pp_rank_0_mp_rank_00_model": 1, "bf16_zero_pp_rank_0_mp_rank_00_optim": 256 * KIB}
    for step in (50, 100):
        files = {f"global_step{step}/{name}_states.pt": b"w" * size for name, size in sizes.items()}
        write_files(run / f"checkpoint-{step}", files)
    (run / "checkpoint-50/model.safetensors").unlink()
    first, second, *_ = tsmon("du", "runs", "--json").json["runs"][0]["checkpoints"]
    assert (first["weights_bytes"], second["weights_bytes"]) == pytest.approx((256 * KIB, 64 * KIB), rel=0.1)


def test_a_checkpoint_that_is_a_link_is_neither_spare_nor_counted(tsmon, tmp_path, run, spare):
    shutil.move(run / "checkpoint-100", tmp_path / "archive")
    (run / "checkpoint-100").symlink_to(tmp_path / "archive")
    (run / "loop").symlink_to(".")
    (run / "broken").symlink_to("nowhere")
    assert spare() == [50, 150, 250] and reasons(tsmon)["checkpoint-100"] == ["a link"]
    assert tsmon("du", "runs", "--json").json["weights_bytes"] == pytest.approx(5 * 64 * KIB, rel=0.1)


@pytest.mark.parametrize("name", ["eval_results.json", "model-q4.gguf", "merged/model.safetensors", ".keep"])
def test_a_checkpoint_with_the_users_files_stays(run, spare, name):
    (run / "checkpoint-100" / name).parent.mkdir(exist_ok=True)
    (run / "checkpoint-100" / name).write_text("{}")
    assert spare() == [50, 150, 250]


def test_deepspeed_and_fsdp_files_are_told_apart(tsmon, run, spare):
    weights = ["global_step100/mp_rank_00_model_states.pt", "pytorch_model_fsdp_0/__0_0.distcp"]
    optimizer = ["global_step100/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt", "optimizer_0/__0_0.distcp"]
    for step in STEPS:
        for name in [*weights, *optimizer]:
            (run / f"checkpoint-{step}" / name).parent.mkdir(exist_ok=True)
            (run / f"checkpoint-{step}" / name).write_bytes(os.urandom(64 * KIB))
    first = tsmon("du", "runs", "--json").json["runs"][0]["checkpoints"][0]
    assert (first["weights_bytes"], first["optimizer_bytes"]) == pytest.approx(
        (192 * KIB, 256 * KIB), rel=0.1
    )
    assert spare() == [50, 100, 150, 250]


def test_nested_runs_count_once_and_keep_their_checkpoint(tsmon, run, spare):
    alone = tsmon("du", "runs", "--json").json["weights_bytes"]
    trained(run / "distilled")
    sizes = {one["name"]: one["weights_bytes"] for one in tsmon("du", "runs", "--json").json["runs"]}
    assert sizes == {"a": alone, "a/distilled": alone}
    trained(run / "checkpoint-100" / "finetuned")
    assert spare() == [50, 150, 250]


def test_checkpoints_of_another_run_or_half_written_stay(tsmon, run, spare):
    write_checkpoint(run, 100, history(100, scale=2), mtime=OLD)
    (run / "checkpoint-150" / "trainer_state.json").unlink()
    shutil.copytree(run / "checkpoint-50", run / "checkpoint-best")
    assert spare() == [50, 250]
    assert {"checkpoint-100", "checkpoint-150", "checkpoint-best"} < set(reasons(tsmon))


@pytest.mark.parametrize("damage", ["deleted", "cut short", "linked"])
def test_when_the_best_or_the_last_lacks_weights_the_next_stays(tsmon, tmp_path, run, spare, damage):
    for step in (200, 250, 300):
        weights = run / f"checkpoint-{step}" / "model.safetensors"
        weights.unlink()
        if damage == "cut short":
            weights.write_bytes(b"x" * KIB)
        if damage == "linked":
            weights.symlink_to(tmp_path / "gone")
    assert 150 not in spare() and {50, 100} <= set(spare())


def test_the_last_checkpoint_that_can_resume_stays(run, spare):
    (run / "checkpoint-300" / "optimizer.pt").unlink()
    assert spare() == [50, 100, 150]


def test_the_last_good_checkpoint_stays(tsmon, tmp_path, spare):
    rows = history(300)
    for row in rows:
        row |= {name: float("nan") for name in ("loss", "eval_loss") if name in row and row["step"] > 160}
        row |= {"eval_loss": 1.0} if "eval_loss" in row and row["step"] == 50 else {}
    trained(tmp_path / "runs" / "a", rows)
    assert reasons(tsmon)["checkpoint-150"] == ["last good"] and spare() == [100, 200, 250]


def test_with_no_chosen_metric_the_best_of_each_score_stays(tsmon, tmp_path):
    rows = [
        row | {"eval_f1": 1 - abs(row["step"] - 100) / 1e3} if "eval_loss" in row else row
        for row in history(300)
    ]
    trained(tmp_path / "runs" / "a", rows)
    assert reasons(tsmon)["checkpoint-100"] == ["best eval_f1"]


def test_a_constant_score_keeps_no_checkpoint(tmp_path, spare):
    rows = [row | {"eval_accuracy": 0.5} if "eval_loss" in row else row for row in rows_with_best_at_200()]
    trained(tmp_path / "runs" / "a", rows)
    assert spare() == [50, 100, 150, 250]


def test_an_unevaluated_checkpoint_stays_if_it_could_be_the_best(tmp_path, spare):
    trained(tmp_path / "runs" / "a", steps=(20, 70, 170, 200, 220, 300))
    assert spare() == [70]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"max_steps": 1000, "mtime": time.time() - 300}, "still training"),
        ({"max_steps": 1000}, "may still be training"),
        ({"rows": history(300, eval_every=0)}, "no score to go by"),
    ],
)
def test_nothing_goes_of_a_run_that_cannot_be_judged(tsmon, tmp_path, spare, settings, reason):
    trained(tmp_path / "runs" / "a", **settings)
    assert spare() == [] and reasons(tsmon)["checkpoint-50"] == [reason]


def test_nothing_goes_of_a_damaged_run(run, spare):
    (run / "trainer_state.json").write_text("<html>")
    assert spare() == []


def test_nothing_goes_if_a_folder_cannot_be_listed(tsmon, run, monkeypatch):
    def refuse(files, path, list_directory=Files.list):  # permissions do not hold for root
        if path.endswith("checkpoint-200"):
            raise PermissionError(13, "Permission denied")
        return list_directory(files, path)

    monkeypatch.setattr(Files, "list", refuse)
    complaint = f"tsmon: cannot list {run}/checkpoint-200: Permission denied\n"
    complaint += "tsmon: nothing of a is spare: not all of it could be listed\n"
    assert tsmon("du", "runs", "--spare") == (1, "", complaint)


def test_nothing_goes_of_a_run_seen_in_part(tsmon, run):
    for paths in (
        ["checkpoint-50"],
        ["checkpoint-50", "checkpoint-300"],
        ["checkpoint-300/trainer_state.json"],
    ):
        assert tsmon("du", *(run / path for path in paths), "--spare")[:2] == (0, "")


def test_the_base_of_another_run_stays_also_when_that_is_hidden(tsmon, run, spare):
    adapter = trained(run.parent / "adapter") / "checkpoint-300" / "adapter_config.json"
    adapter.write_text('{"base_model_name_or_path": "./runs/a/checkpoint-100/"}')
    tsmon("note", "runs/adapter", "--hide")
    tsmon("note", "runs/a", "the paper uses checkpoint-150.")
    assert spare() == [50, 250]


def test_a_note_protects_its_checkpoint_after_a_move(tsmon, tmp_path, spare):
    trained(tmp_path / "scratch" / "draft")
    tsmon("note", "scratch/draft", "the paper uses checkpoint-150")
    os.renames(tmp_path / "scratch" / "draft", tmp_path / "runs" / "a")
    assert spare() == spare("runs/a") == [50, 100, 250]
    assert reasons(tsmon)["checkpoint-150"] == ["named in your note"]


def test_odd_names_reach_rm_whole_or_not_at_all(tsmon, tmp_path):
    names = ["my run", "two\nlines", "it's", "m*", os.fsdecode(b"caf\xe9")]
    for name in [*names, "my"]:
        trained(tmp_path / "runs" / name)
    lines = subprocess.run("tsmon du runs --spare", shell=True, env=environment(), capture_output=True)
    assert len(lines.stdout.splitlines()) == 8 and b"left out 16 paths" in lines.stderr
    subprocess.run("tsmon du runs --spare -0 | xargs -0 rm -r --", shell=True, env=environment(), check=True)
    for name in [*names, "my"]:
        assert sorted(os.listdir(tmp_path / "runs" / name)) == ["checkpoint-200", "checkpoint-300"]


def test_deleting_what_is_spare_changes_no_answer_about_the_real_runs(tsmon, tmp_path):
    restore_real(tmp_path / "runs")
    before = tsmon("export", "runs").out, tsmon("ls", "runs", "--json", "--fields", "name,state,best").out
    paths = tsmon("du", "runs", "--spare").out.splitlines()
    assert len(paths) >= 5
    for path in paths:
        shutil.rmtree(path)
    assert (
        tsmon("export", "runs").out,
        tsmon("ls", "runs", "--json", "--fields", "name,state,best").out,
    ) == before


@needs_sshd
def test_over_ssh_the_answer_is_the_same(tsmon, tmp_path, run):
    (run / "favourite").symlink_to("checkpoint-100")
    with serving(tmp_path / "ssh") as server:
        server.add_host("box")
        remote = tsmon("du", f"box:{run.parent}", "--json")
    assert remote.out.count('"box:/') == 7 and remote.out.count('"spare": true') == 3
    assert remote.out.replace("box:", "") == tsmon("du", "runs", "--json").out


@pytest.mark.parametrize("where", ["", "!#kep", "!kep"])
def test_a_doubtful_query_prints_no_path(tsmon, run, where):
    tsmon("note", "runs/a", "--tag", "keep")
    assert tsmon("du", "runs", "--where", where, "-0")[:2] == (2, "")
    assert tsmon("du", "runs", "--where", "!#keep", "-0")[:2] == (0, "")


def test_damaged_notes_print_no_path(tsmon, run):
    tsmon("note", "runs/a", "keep checkpoint-50")
    (stored,) = Path(os.environ["XDG_DATA_HOME"]).rglob("*.json")
    stored.write_text("")
    assert tsmon("du", "runs", "--spare")[:2] == (2, "")


@pytest.mark.parametrize(
    ("cause", "hours", "job", "steps"),
    [
        ("gpu_memory", 0, None, [50, 100, 150, 250]),
        ("gpu_memory", 0, Job(id="7", state="FAILED"), [50, 100, 150, 250]),
        ("gpu_memory", 0, Job(id="7", state="PENDING"), []),
        ("exception", 0, Job(pid=7, memory=KIB), []),
        ("preempted", 2, None, []),
        ("preempted", 48, None, [50, 100, 150, 250]),
    ],
)
def test_a_failed_run_is_judged_once_nothing_may_start_it_again(run, cause, hours, job, steps):
    failed = replace(read_once([str(run)]).runs[0], state="stale", failure=Failure(cause, "log", ""))
    snapshot = Snapshot((failed,), jobs={failed.path: job} if job else {})
    use = measure(Files(), [failed], snapshot, failed.updated + hours * 3600)[failed.path]
    assert [checkpoint.step for checkpoint in use.spare] == steps
