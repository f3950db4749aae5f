import functools
import json
import math
import random

import pytest

from tests.support.files import CORPUS, needs_corpus
from tests.support.logs import cut_up, read, spoil
from tsmon.formats.jsonl import JsonlParser
from tsmon.formats.rows import LogFacts, Row
from tsmon.frameworks.table import DEFAULT

PARSER = functools.partial(JsonlParser, DEFAULT)


def lines(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()


def factory(step, elapsed="0:01:00", **values):
    progress = {"percentage": step, "elapsed_time": elapsed, "remaining_time": "0:10:00"}
    return {"current_steps": step, "total_steps": 100, "epoch": step / 50, **values, **progress}


def swift(step, elapsed="6s", **values):
    progress = {"percentage": "1.00%", "elapsed_time": elapsed, "remaining_time": "1m 2s"}
    return {**values, "epoch": step / 50, "global_step/max_steps": f"{step}/100", **progress}


def test_llama_factory_under_the_trainers_names():
    entry = factory(10, "2 days, 1:02:03", loss=1.5, eval_loss=None, lr=1e-4, accuracy=0.5, total_tokens=9)
    rows, facts = read(PARSER, lines(entry))
    values = {"loss": 1.5, "learning_rate": 1e-4, "rewards/accuracies": 0.5, "num_input_tokens_seen": 9}
    assert rows == [Row(10, {"epoch": 0.2, **values}, elapsed=176523)]
    assert facts == LogFacts(max_steps=100, step=10, elapsed=176523)


def test_the_newer_engine_keeps_its_names():
    rows, facts = read(PARSER, lines({"step": 3, "total_steps": 9, "loss": 2, "accuracy": 0.5}))
    assert (rows, facts.max_steps) == ([Row(3, {"loss": 2, "accuracy": 0.5})], 9)


def test_ms_swift_and_its_reports():
    report = {"last_model_checkpoint": "x", "global_step": 100, "log_history": [{"loss": 1, "step": 1}]}
    data = lines({"model_parameter_info": "7B"}, swift(1, "1d 2h 3m 4s", loss=2.0), report)
    rows, facts = read(PARSER, data)
    assert rows == [Row(1, {"loss": 2.0, "epoch": 0.02}, elapsed=93784)]
    assert (facts.max_steps, facts.foreign, facts.damage) == (100, False, None)


def test_the_closing_line_is_progress_and_no_row():
    closing = factory(100, throughput=5.0, total_tokens=7)
    rows, facts = read(PARSER, lines(factory(90, loss=1), closing, factory(100, eval_loss=0.1)))
    assert ([row.step for row in rows], facts.step) == ([90], 100)


def test_an_evaluation_only_job_is_no_training():
    batches = [{"current_steps": step, "total_steps": 50, "elapsed_time": "0:00:09"} for step in (5, 50, 0)]
    assert read(PARSER, lines(*batches)) == ([], LogFacts())


@pytest.mark.parametrize(("step", "elapsed"), [(10, "0:09:00"), (20, "0:09:00"), (30, "0:00:05")])
def test_a_relaunch_starts_a_launch(step, elapsed):
    first = [factory(20, loss=1), factory(20, eval_loss=1)]
    second = [factory(step, elapsed, loss=1), factory(40, elapsed, loss=1)]
    assert [row.new_launch for row in read(PARSER, lines(*first, *second))[0]] == [
        False,
        False,
        True,
        False,
    ]


def test_byte_order_mark_crlf_and_nan():
    data = b"\xef\xbb\xbf" + lines(factory(1, loss=math.nan), factory(2, loss=math.inf))
    rows, facts = read(PARSER, data.replace(b"\n", b"\r\n\r\n"))
    assert ([repr(row.values["loss"]) for row in rows], facts.damage) == (["nan", "inf"], None)


def test_half_a_line_is_not_yet_written():
    data = lines(factory(1, loss=1))[:30]
    assert read(PARSER, data) == ([], LogFacts())


@pytest.mark.parametrize("partial", [b'{"current_steps": 2, "tot', bytes(300), b"[" * 5000 + b"\n"])
def test_rows_after_a_torn_line_are_kept(partial):
    rows, facts = read(PARSER, lines(factory(1, loss=1)) + partial + lines(factory(3, loss=1)))
    assert ([row.step for row in rows], facts.damage, facts.foreign) == ([1, 3], "line 2: not JSON", False)


def test_an_lfs_pointer_is_named():
    data = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
    facts = read(PARSER, data)[1]
    assert "git lfs pull" in facts.damage
    assert not facts.foreign


@pytest.mark.parametrize(
    "data",
    [
        lines({"user": "hi", "step": 1}),
        lines([1]),
        b"plain text\n",
        lines(factory(1) | {"current_steps": "a"}),
    ],
)
def test_other_content_is_foreign(data):
    rows, facts = read(PARSER, data)
    assert (rows, facts.foreign) == ([], True)


def test_a_line_of_megabytes_is_skipped():
    data = lines(swift(1, loss=1), {"log_history": "x" * 3_000_000}, swift(2, loss=1))
    rows, facts = read(PARSER, *cut_up(data, random.Random(0)))
    assert ([row.step for row in rows], facts.damage, facts.foreign) == ([1, 2], None, False)


@pytest.mark.parametrize("seed", range(40))
def test_pieces_equal_the_whole_even_when_damaged(seed):
    rng = random.Random(seed)
    make = rng.choice([factory, swift])
    data = lines(*(make(step % 30, loss=rng.random(), f1={"é": 1}) for step in range(50)))
    data = spoil(data, rng) if seed % 3 else data
    assert repr(read(PARSER, *cut_up(data, rng))) == repr(read(PARSER, data))


@needs_corpus
def test_published_logs_agree_with_their_state_files():
    foreign, damaged, compared = [], [], 0
    for path in sorted(CORPUS.rglob("*.jsonl")):
        rows, facts = read(PARSER, path.read_bytes())
        repository = path.relative_to(CORPUS).parts[0]
        foreign += [repository] * facts.foreign
        damaged += [repository] * bool(facts.damage)
        assert all(row.elapsed is not None and not row.new_launch for row in rows)
        state_file = path.with_name("trainer_state.json")
        if rows and state_file.exists():
            state = json.loads(state_file.read_text())
            expected = {row["step"]: row["loss"] for row in state["log_history"] if "loss" in row}
            found = {row.step: row.values["loss"] for row in rows if "loss" in row.values}
            assert {step: found[step] for step in expected} == pytest.approx(expected, abs=1e-4)
            assert state["global_step"] <= facts.step <= facts.max_steps == state["max_steps"]
            compared += 1
    assert (foreign, damaged) == (["anujbharambe__PCM-Chatbot"], ["Observer-18__nlp"])
    assert compared > 5
