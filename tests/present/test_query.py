import random
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

from tests.support.files import history, write_checkpoint
from tsmon.frameworks.table import DEFAULT
from tsmon.model.job import Failure
from tsmon.model.run import Finding, Run
from tsmon.model.series import Series
from tsmon.present.query import parse_query


def series_of(values):
    return Series.of(range(1, len(values) + 1), values)


make = partial(Run, framework=DEFAULT)
NOW, HOUR = 1e9, 3600
RUNS = [
    make(
        "sweep/lr-1e-3",
        "/r/a",
        "finished",
        step=300,
        updated=NOW - HOUR,
        params={
            "learning_rate": 1e-3,
            "seed": 1,
            "bf16": True,
            "optim": "adamw_torch",
            "targets": ["q", "v"],
        },
        metrics={"eval_loss": series_of([3, 1.5]), "learning_rate": series_of([1e-3, 0])},
        findings=(Finding("overfit", "warning", "eval_loss", 1, ""),),
        tags=("Baseline",),
        note="bad data in shard 3",
    ),
    make(
        "sweep/lr-1e-2",
        "/r/b",
        "stale",
        step=120,
        updated=NOW - 72 * HOUR,
        params={"learning_rate": 1e-2, "seed": 10, "bf16": False, "optim": "sgd"},
        metrics={"eval_loss": series_of([3, float("nan")])},
        findings=(Finding("died", "error", None, 1, ""), Finding("nonfinite", "error", None, 1, "")),
        failure=Failure("gpu_memory", "log", ""),
    ),
    make("grid[rho=0.7,seed=12]", "/r/c", "running", waiting="quiet", updated=NOW - 60),
    make("junk", "/r/d", "finished", hidden=True),
]


def selected(text, **options):
    return "".join(run.path[-1] for run in parse_query(text).select(RUNS, NOW, **options).runs)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "abc"),
        ("SWEEP 1e-3", "a"),
        ("fini", "a"),
        ("failed", "b"),
        ("stale", "b"),
        ("status=stale", ""),
        ("quiet running", "c"),
        ("queued", ""),
        ("gpu_memory nan error", "b"),
        ("overfit|failed", "ab"),
        ("overfit | failed", "ab"),
        ("!overfit|failed", "c"),
        ("status=failed|quiet", "bc"),
        ("status=failed|overfit", "ab"),
        ("finding=overfit", "a"),
        ("age<2d", "ac"),
        ("age > 1h30m", "b"),
        ("age<1w age>=1h", "ab"),
        ("baseline", "a"),
        ("#baseline", "a"),
        ("tag:base*", "a"),
        ("tag!=baseline", "bc"),
        ('note="*data in*"', "a"),
        ("lr-*-3", "a"),
        ("sweep/*", "ab"),
        ("lr-1e-[23]", "ab"),
        ("grid[rho", "c"),
        ("rho=0.7", "c"),
        ("rho=0.8", ""),
        ("seed=1", "a"),
        ("seed=1|12", "ac"),
        ("seed!=1|2", "b"),
        ("seed=1|failed", "ab"),
        ("lr=0.001 bf16=true optim=adam* targets=v", "a"),
        ("learning_rate>0", "ab"),
        ("last.learning_rate=0", "a"),
        ("eval_loss<2", "a"),
        ("eval_loss=nan", "b"),
        ("eval_loss<2|step<200", "ab"),
        ("hidden", "d"),
        ("!hidden", "abc"),
    ],
)
def test_what_a_query_selects(text, expected):
    assert selected(text) == expected
    assert parse_query(text).problems(RUNS) == []


@pytest.mark.parametrize(
    ("text", "meant", "others"),
    [
        ("r=8", ["r=8", "lr=8e-5,r=8", "lr=1e-4_r=8_a=1", "a/r=8/b"], ["lr=8e-5,r=16", "lr=8", "lora_r=8"]),
        ("r=8", ["x_0_r=8_2026-01-01"], ["r=8e-5", "r=8.5", "r=80", "r=8b", "r=8-16", "l2_r=8", "a.r=8"]),
        ("opt=adam", ["opt=adam", "opt=adam_lr=1"], ["opt=adamw", "opt=adam_8bit", "opt=adam-mini"]),
        ("model=gpt2", ["model=gpt2,r=8"], ["model=gpt2-large"]),
        ("sweep/r=8", ["sweep/r=8"], ["sweep/r=80"]),
        ("step=100", [], ["step=100"]),
        ("r>8", [], ["r>8"]),
        ("finished|nan|hidden", [], ["unfinished", "nanogpt", "hidden-512"]),
        ('"nan"', ["nanogpt"], ["gpt"]),
    ],
)
def test_a_piece_of_a_name_is_no_value_and_no_label(text, meant, others):
    runs = [make(name, name, "running") for name in (*meant, *others)]
    assert [run.name for run in parse_query(text).select(runs, NOW).runs] == meant


def test_a_runs_own_value_overrules_its_name():
    run = make("lr=8e-5,r=16", "/r/a", "finished", params={"r": 8, "learning_rate": 1e-3})
    for text, holds in {"r=8": True, "r=16": False, "lr=8e-5": False, run.name: True}.items():
        query = parse_query(text)
        assert (query.matches(run, NOW), query.problems([run])) == (holds, []), text


def test_an_overridden_parameter_has_no_value():
    run = make("a", "/r/a", "finished", params={"num_train_epochs": 3, "max_steps": 100})
    assert not parse_query("num_train_epochs=3").matches(run, NOW)
    assert parse_query("params.num_train_epochs=3").matches(run, NOW)


def test_a_word_stands_for_the_start_of_a_label_only_where_no_name_has_it():
    named = make("overlap", "/r/e", "finished")
    assert selected("over") == "a"
    assert parse_query("over").select([*RUNS, named], NOW).runs == (named,)


@pytest.mark.parametrize(
    ("rates", "true", "false"),
    [
        (
            [9e-5, 8e-5, 4e-5, 0],
            "lr>5e-5 lr<2e-4 lr!=1e-3 last.learning_rate=0",
            "lr<1e-5|lr<1e-4|lr!=1e-4|lr=0",
        ),
        ([1e-5, 2e-5], "lr>1e-5", "lr<1"),
        ([5e-5, 1e-4, 1e-4], "lr=1e-4 lr<=1e-4", "lr<1e-4"),
    ],
)
def test_a_decayed_learning_rate_is_not_taken_for_the_one_that_was_set(rates, true, false):
    run = make("a", "/r/a", "finished", metrics={"learning_rate": series_of(rates)})
    assert parse_query(true).matches(run, NOW) and not parse_query(false).matches(run, NOW)


def test_hidden_runs_are_counted_only_if_they_match():
    assert parse_query("finished").select(RUNS, NOW).hidden == 1
    assert parse_query("failed").select(RUNS, NOW).hidden == 0
    assert selected("finished", with_hidden=True) == "ad"


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("faild", "word", "did you mean failed?"),
        ("overfit|baselin", "word", "did you mean Baseline?"),
        ("!#baselin", "tag", "did you mean baseline?"),
        ("nothing*", "word", "matches no name"),
        ("evl_loss<2", "key", "did you mean eval_loss"),
        ("optim>3", "key", "is not a number"),
        ("lr>fast", "syntax", "needs a number"),
        ("lr=", "syntax", "needs a value"),
        ("lr=>1", "syntax", "is no sign"),
        ("1<seed<5", "syntax", "needs a number"),
        ("age<2", "syntax", "needs a unit"),
        ("age=2d", "syntax", "needs < or >"),
        ("status=dead", "syntax", "there are queued"),
        ("<2", "syntax", "needs a name in front"),
        ("failed or quiet", "syntax", "a|b for or"),
        ("! failed", "syntax", "is missing"),
        ("!#", "syntax", "is missing"),
        ('""', "syntax", "is missing"),
        ("!!failed", "syntax", "before the whole term"),
        ("seed=", "syntax", "needs a value"),
        ("seed!=1,10", "key", "a|b for either"),
        ("bf16!=1", "key", "true or false"),
        ("ho=0.7", "key", "no field"),
        ("failed|!quiet", "syntax", "before the whole term"),
    ],
)
def test_what_is_not_understood_says_so(text, kind, message):
    (problem,) = parse_query(text).problems(RUNS)
    assert problem.kind == kind and message in problem.message


@pytest.mark.parametrize("text", ["age<", "age<2", "lr>", "lr>-", "lr<1e", "lr=1e-3|", "!", "#", 'sweep "'])
def test_a_half_typed_term_does_not_empty_the_list(text):
    assert "a" in selected(text)


def test_only_age_depends_on_the_time():
    assert parse_query("a", "b|age<1h").uses_time and not parse_query("eta<1h").uses_time


def test_no_text_raises_and_any_name_can_be_found_in_quotes():
    chance, pieces = random.Random(1), [*'a1.e-!|"*?[]\\<>=# ^$(', "age", "lr", "status", "9" * 400, "é"]
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 7)))
        query = parse_query(text)
        assert all(problem.message for problem in query.problems(RUNS))
        if '"' not in text:
            assert parse_query(f'"{text}"').matches(replace(RUNS[0], name=text), NOW), text


def test_a_new_column_is_known_to_queries_sorting_and_fields(tmp_path):
    for name, steps in (("one", [1]), ("three", [1, 2, 3]), ("two", [1, 2])):
        for step in steps:
            write_checkpoint(tmp_path / name, step, history(step))
    program = (
        "import tsmon.present.columns as it;"
        "it.COLUMNS += (it.ETA._replace(filter_name='saves', value=lambda run, _: len(run.checkpoints)),);"
        "import tsmon.__main__"
    )
    flags = ["--where", "saves>1", "--sort", "saves", "--fields", "name,saves"]
    printed = subprocess.check_output([sys.executable, "-c", program, "ls", tmp_path, *flags], text=True)
    assert printed.split() == ["name", "saves", "two", "2", "three", "3"]
