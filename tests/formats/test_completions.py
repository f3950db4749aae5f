import contextlib
import math
import random
import re
from dataclasses import replace

import pytest
from packaging.specifiers import SpecifierSet

from tests.support.files import PROJECT
from tests.support.logs import spoil
from tests.support.reading import COMPLETIONS
from tsmon.analysis.samples import ranked, reward_weights
from tsmon.formats.completions import parse_samples
from tsmon.formats.rows import BadFile
from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Run
from tsmon.model.sample import Sample
from tsmon.model.series import Series

REAL = (COMPLETIONS / "completions_00040.parquet").read_bytes()
RUN = Run("run", "/run", "running", DEFAULT)


def test_a_real_file():
    samples = parse_samples(REAL)
    assert len(samples) == 8
    numbers = {"correctness": 0, "brevity": 0.875, "advantage": pytest.approx(-1.4952, abs=1e-4)}
    assert samples[0] == Sample("w42 w9 w18 w33", "w2", numbers, {})


def test_conversations_with_images_and_tools():
    plain, with_tool = parse_samples((COMPLETIONS / "chat.parquet").read_bytes())
    assert plain.prompt == "system: Be brief\nuser: [image]\nWhat is this?"
    assert plain.completion == "A cat"
    assert with_tool.completion.startswith("assistant: tool_calls: ")
    assert with_tool.completion.endswith("assistant: A dog") and "tool: a dog" in with_tool.completion


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "incomplete"),
        (REAL[:4], "incomplete"),
        (REAL[:-9], "incomplete"),
        (b"version https://git-lfs", "not a Parquet file"),
        (REAL[:900] + REAL[-900:], "damaged"),
    ],
)
def test_bad_files(data, cause):
    with pytest.raises(BadFile, match=cause):
        parse_samples(data)


def test_any_damage_is_a_bad_file():
    rng = random.Random(0)
    for _ in range(300):
        damaged = bytearray(REAL)
        damaged[rng.randrange(len(REAL))] = rng.randrange(256)
        with contextlib.suppress(BadFile):
            samples = parse_samples(rng.choice([bytes(damaged), spoil(REAL, rng) + REAL[-8:]]))
            assert all(isinstance(sample.completion, str) for sample in samples)


def test_the_reward_is_the_weighted_sum_of_the_reward_functions_that_apply():
    logged = dict.fromkeys(
        ["reward", "rewards/accuracy/mean", "rewards/style/mean", "rewards/style/std"], Series()
    )
    run = replace(RUN, metrics=logged, params={"reward_weights": [0.5, 2]})
    samples = [
        Sample(prompt, "", {"style": style, "accuracy": accuracy, "length": 99, "advantage": 5}, {})
        for prompt, style, accuracy in [
            ("a", math.nan, math.nan),
            ("a", 1, math.nan),
            ("b", 1, 1),
            ("b", -1, 0),
        ]
    ]
    weights = reward_weights(run, samples)
    assert weights == {"style": 0.5, "accuracy": 2}
    assert [each.reward for each in ranked(samples, weights, "best first")] == [2.5, 0.5, -0.5, None]
    assert [each.reward for each in ranked(samples, weights, "worst first")] == [-0.5, 0.5, 2.5, None]
    assert [each.reward for each in ranked(samples, weights, "by prompt")] == [0.5, None, 2.5, -0.5]


def test_an_environments_reward_weighs_one_beside_the_given_weights():
    run = replace(RUN, params={"reward_weights": [1, 0.1]})
    sample = Sample("", "", {"accuracy": 1, "style": 1, "Maze": 1}, {})
    assert reward_weights(run, [sample]) == {"accuracy": 1, "style": 0.1, "Maze": 1}


def test_the_extra_excludes_the_pyarrow_that_rejects_sound_files():
    wanted = re.findall(r'"pyarrow(>[^"]*)"', (PROJECT / "pyproject.toml").read_text())
    assert wanted and not any("19.0.0" in SpecifierSet(versions) for versions in wanted)


def test_without_logged_rewards_every_number_but_the_advantage_is_one():
    assert reward_weights(RUN, parse_samples(REAL)) == {"correctness": 1, "brevity": 1}
