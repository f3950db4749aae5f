"""Which checkpoints the files of a project lead to."""

import json

import pytest

from tests.support.files import write_checkpoint
from tests.support.weights import write_files
from tsmon.sources.disk.references import find_references

PATH = "runs/llama/checkpoint-200"


def notebook(source, printed=""):
    return json.dumps({"cells": [{"outputs": [{"text": [printed]}], "source": [source]}]})


@pytest.mark.parametrize(
    ("name", "text", "steps"),
    [
        ("dpo.json", json.dumps({"model_name_or_path": PATH}), {200}),
        ("scores.json", json.dumps({PATH: 0.9}), set()),
        ("configs/args.json", json.dumps({"model": PATH}), {200}),
        ("runs/llama/chosen.json", json.dumps({"path": "checkpoint-200"}), {200}),
        ("runs/llama/args.json", json.dumps({"resume": PATH}), set()),
        ("runs/llama/checkpoint-100/other.json", json.dumps({"path": PATH}), set()),
        ("eval.ipynb", notebook(f'load("{PATH}")', "x" * 100_000), {200}),
        ("train.ipynb", notebook("train()", f"Saving to {PATH}"), set()),
        ("serve.py", 'RUN = "runs/llama"\nload(os.path.join(RUN, "checkpoint-200"))', {200}),
        ("serve.py", 'RUN = "llama"\nload(f"{RUN}/checkpoint-200")', {200}),
        ("serve.py", 'RUN = "qwen"\nload(f"{RUN}/checkpoint-200")', set()),
        ("serve.py", 'load("runs/llama/checkpoint-" + step)', {100, 200}),
        ("serve.sh", "vllm serve runs/llama/checkpoint-$STEP", {100, 200}),
        ("serve.sh", "vllm serve runs/qwen/checkpoint-${STEP}", set()),
        ("serve.sh", "RUN=runs/llama\nvllm serve $RUN/checkpoint-$STEP", {100, 200}),
        ("eval.py", 'data = load()["llama"]\nload(f"{sys.argv[1]}/checkpoint-{step}")', set()),
        ("train.py", 'out = "runs/llama"\nsave(f"{out}/checkpoint-{state.global_step}")', set()),
        ("eval.py", 'llama = sys.argv[1]\nload(f"{llama}/checkpoint-{step}")', set()),
        ("train.py", 'last = max(one for one in os.listdir("llama") if "checkpoint-" in one)', set()),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_checkpoints_that_a_file_names(tmp_path, name, text, steps):
    project = tmp_path / "x/y/project"  # too deep for the search to reach other tests
    saves = {write_checkpoint(project / "runs/llama", step).parent.stat().st_ino: step for step in (100, 200)}
    write_files(project, {name: text.encode()})
    assert {saves[found.inode] for found in find_references([str(project / "runs")]) if found.inode} == steps


def test_a_data_set_of_json_files_is_not_read(tmp_path):
    write_checkpoint(tmp_path / "x/y/z/runs/llama", 200)
    write_files(tmp_path / "x/y/z/data", {f"{number}.json": PATH.encode() for number in range(201)})
    assert not find_references([str(tmp_path / "x/y/z/runs")])
