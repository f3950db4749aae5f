import json
import math
import random
import struct
import tracemalloc
from itertools import accumulate

import pytest

from tests.support.files import CORPUS, REAL, needs_corpus
from tests.support.logs import checksum, cut_up, event, field, read, spoil
from tsmon.formats.tfevents import EventParser, recognises

FILES = sorted(REAL.rglob("events.out.tfevents.*"))
START = event(0, "args/text_summary", field(8, field(1, 7) + field(8, b'{"max_steps": -1}')))


def files_of(name):
    return [path.read_bytes() for path in FILES if REAL / name in path.parents]


def flat(rows):
    return [(row.step, name, repr(value), row.time) for row in rows for name, value in row.values.items()]


def narrow(value):
    return struct.unpack("<f", struct.pack("<f", value))[0]


def losses(steps):
    return [event(step, "train/loss", step / 8) for step in steps]


@pytest.mark.parametrize(
    "name", ["plain", "v4.44-plain", "v4.57-plain", "two-evals", "odd-values", "lora-sft", "dpo"]
)
def test_rows_are_those_of_the_state_file(name):
    rows, facts = read(EventParser, files_of(name)[0])
    state = json.loads((REAL / name / "trainer_state.json").read_text())
    assert [row.step for row in rows] == [logged["step"] for logged in state["log_history"]]
    for row, logged in zip(rows, state["log_history"], strict=True):
        expected = {key: narrow(value) for key, value in logged.items() if isinstance(value, (int, float))}
        del expected["step"]
        assert {key: narrow(value) for key, value in row.values.items()} == expected
    assert [row.time for row in rows] == sorted(row.time for row in rows)
    assert (facts.max_steps, facts.damage, facts.foreign) == (state["max_steps"], None, False)
    assert facts.arguments["logging_steps"] == 5
    assert facts.model_config["model_type"] == "llama"


def test_killed_and_resumed_runs_reach_their_last_rows():
    launches = [read(EventParser, data)[0] for data in files_of("killed") + files_of("resumed")]
    assert [(rows[0].step, rows[-1].step) for rows in launches] == [(5, 185), (5, 260), (55, 170)]


def test_the_file_of_a_later_evaluation_is_the_trainers():
    rows, facts = read(EventParser, *(bytes([byte]) for byte in files_of("two-evals")[1]))
    assert "eval_very_noisy_loss" in [name for _, name, _, _ in flat(rows)]
    assert not facts.recordings


def test_a_record_is_given_with_its_last_byte():
    parser = EventParser()
    parser.feed(START)
    for step, record in enumerate(losses([1, 2, 3]), 1):
        assert parser.feed(record[:-1]) == []
        assert parser.feed(record[-1:])[0][:3] == (step, {"loss": step / 8}, 1.7e9)
    assert parser.facts.max_steps is None


def test_values_are_the_shortest_decimals():
    values = [0.003, 0.00099, 1e-30, 3.4028235e38, 0.91941255, 16777216.0, 0.0, -0.0, -math.inf, math.nan]
    rows, _ = read(EventParser, START + b"".join(event(n, "train/x", x) for n, x in enumerate(values)))
    read_back = [repr(row.values["x"]) for row in rows]
    assert read_back == [repr(value) for value in values]


def test_a_negative_step_is_no_damage():
    rows, facts = read(EventParser, START + b"".join(losses([-1, 0, 1, -(2**63), 2])))
    assert ([row.step for row in rows], facts.damage) == ([0, 1, 2], None)


def test_steps_of_every_size():
    steps = [base + extra for base in (0, 126, 2**14 - 2, 2**28 - 2, 2**35 - 2, 2**62) for extra in range(4)]
    assert [row.step for row in read(EventParser, START + b"".join(losses(steps)))[0]] == steps


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (field(1, 1) + field(5, struct.pack("<f", 0.1)), [0.1]),
        (field(1, 1) + field(4, struct.pack("<f", 0.1)), [0.1]),
        (field(1, 2) + field(6, struct.pack("<d", 1e300 / 3)), [1e300 / 3]),
        (field(1, 9) + field(10, b"\x81\x80\x80\x08"), [16777217]),
        (field(1, 3) + field(7, -2), [-2]),
        (field(1, 1) + field(5, struct.pack("<2f", 1, 2)), []),
        (field(1, 7) + field(8, b"1.5 "), []),
    ],
)
def test_scalars_stored_as_tensors(tensor, expected):
    rows, facts = read(EventParser, START + event(3, "eval/score", field(8, tensor)))
    assert [row.values["eval_score"] for row in rows] == expected
    assert facts.damage is None


@pytest.mark.parametrize(
    "tags",
    [
        ("hp_metric", "train/loss", "epoch"),
        ("epoch_loss",),
        ("train/loss", "epoch"),
        ("train",),
        ("train/loss", "eval/loss"),
        ("train/loss", "train/epoch", "val/loss", "loss"),
        ("Loss/train", "train/epoch"),
    ],
)
def test_other_writers_keep_their_tags(tags):
    data = b"".join(event(step, tag, 1.0) for step in range(5) for tag in tags)
    assert recognises(data)
    rows, facts = read(EventParser, data)
    points = {name: list(series.steps) for name, series in facts.recordings[0].metrics.items()}
    assert (rows, points) == ([], {tag: [0, 1, 2, 3, 4] for tag in tags if tag not in ("epoch", "hp_metric")})


def test_the_trainers_arguments_end_a_scripts_own_tags():
    rows, facts = read(
        EventParser, event(0, "baseline", 1.0), event(1, "baseline", 1.0) + START + losses([2])[0]
    )
    assert ([row[:2] for row in rows], facts.recordings) == ([(2, {"loss": 0.25})], [])


@pytest.mark.parametrize(
    ("spoilt", "cause"),
    [
        (lambda record: bytes(5000), "zero bytes"),
        (lambda record: b"\xff" + record[1:], "bad checksum"),
        (lambda record: b"\xff" * 8 + checksum(b"\xff" * 8) + record[12:], "absurd length"),
        (lambda record: record[:25], "unreadable record"),
        (lambda record: record[:-8] + bytes(8), "unreadable record"),
        (lambda record: record.replace(b"loss", b"lose"), "unreadable record"),
        (lambda record: record.replace(b"\x10\x04", b"\x10\x44"), "unreadable record"),
    ],
)
def test_damage_costs_only_the_record_that_it_hit(spoilt, cause):
    before, (hit, *after) = START + b"".join(losses([1, 2, 3])), losses([4, 5, 6])
    rows, facts = read(EventParser, before + spoilt(hit) + b"".join(after))
    assert [(row.step, row.values) for row in rows] == [(n, {"loss": n / 8}) for n in (1, 2, 3, 5, 6)]
    assert cause in facts.damage
    assert facts.damage.endswith(f"at byte {len(before)}")


def test_files_of_another_kind():
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    assert not recognises(pointer)
    assert recognises(b"")
    assert "Git LFS" in read(EventParser, pointer)[1].damage


def test_a_huge_record_is_passed_over_without_being_kept():
    parser, megabyte, length = EventParser(), bytes(1 << 20), struct.pack("<Q", 64 << 20)
    parser.feed(START + length + checksum(length))
    tracemalloc.start()
    for _ in range(64):
        parser.feed(megabyte)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
    assert parser.feed(b"tail" + losses([8])[0])[0].values == {"loss": 1.0}


@pytest.mark.parametrize("seed", range(60))
def test_pieces_equal_the_whole_even_when_damaged(seed):
    rng = random.Random(seed)
    data = rng.choice(FILES).read_bytes()
    data = spoil(data, rng) if seed % 3 else data
    (rows, facts), (in_pieces, same_facts) = read(EventParser, data), read(EventParser, *cut_up(data, rng))
    assert flat(in_pieces) == flat(rows)
    assert same_facts == facts


@pytest.mark.parametrize("seed", range(30))
def test_rows_read_whole_equal_those_read_by_the_record(seed):
    rng = random.Random(seed)
    kinds = [("train/loss", "train/grad_norm", "train/epoch")] * 9 + [("eval/loss", "train/epoch")]
    steps = accumulate(rng.choices([10, 0, 7, -30], [30, 1, 1, 1], k=150), initial=rng.choice([90, 16_000]))
    rows = [(abs(step), rng.choice(kinds)) for step in steps]
    data = START + b"".join(event(step, tag, rng.random(), step) for step, tags in rows for tag in tags)
    data = spoil(data, rng) if seed % 2 else data
    whole, facts = read(EventParser, data)
    by_record, same_facts = read(EventParser, *(data[at : at + 40] for at in range(0, len(data), 40)))
    assert (flat(whole), facts) == (flat(by_record), same_facts)


@needs_corpus
def test_published_files():
    paths = list(CORPUS.rglob("events.out.tfevents.*"))
    results = [read(EventParser, path.read_bytes()) for path in paths]
    assert paths
    assert not any(facts.damage or facts.recordings for _, facts in results)
    assert all(rows or facts.arguments for rows, facts in results)
    assert all("epoch" in row.values for rows, _ in results for row in rows)
