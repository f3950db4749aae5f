import re
import shlex
from typing import get_args

import pytest

from tests.support.files import PROJECT, write_checkpoint
from tsmon import __version__
from tsmon.cli.arguments import COMMANDS, ROOT, parse
from tsmon.cli.values import AXES
from tsmon.model.run import Axis


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {"command": "monitor", "paths": ["."], "remember": True, "title": None, "poll": None}),
        ("./ls monitor", {"command": "monitor", "paths": ["./ls", "monitor"]}),
        ("a --ascii ls", {"command": "monitor", "paths": ["a", "ls"], "ascii": True}),
        ("ls a --json b --stale-after=90s c", {"paths": ["a", "b", "c"], "json": True, "stale_after": 90}),
        (
            "--stale-after 1h30m -m best export a",
            {"command": "export", "stale_after": 5400, "metrics": ["best"]},
        ),
        ("ls a -- --json -- b", {"paths": ["a", "--json", "--", "b"], "json": False}),
        ("-- ls", {"command": "monitor", "paths": ["ls"]}),
        ("check --fail-on note,stale a --fail-on spike", {"fail_on": ["note", "stale", "spike"]}),
        ("watch --on best x a --on error 'y -z'", {"on": [["best", "x"], ["error", "y -z"]], "paths": ["a"]}),
        ("plot --size 120x30 --smooth 0.9 --x epoch", {"size": (120, 30), "smooth": 0.9, "x": "epoch"}),
        ("best --max", {"goal": "max", "metric": None, "exact": False}),
    ],
)
def test_parsing(line, expected):
    args = vars(parse(shlex.split(line)))
    assert {key: args[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("ls --js", "unrecognized arguments: --js"),
        ("ls --stale-after 20", "'20' is not a duration"),
        ("ls --stale-after 0s", "'0s' is not a duration"),
        ("ls ''", "a PATH is empty"),
        ("demo runs", "unrecognized arguments: runs"),
        ("watch --poll nan", "not a number of seconds"),
        ("watch --poll 0", "not a number of seconds"),
        ("watch --on eror true", "'eror' is not one of started"),
        ("watch --on error ''", "the command is empty"),
        ("watch --on error", "expected 2 arguments"),
        ("check --fail-on error,stael", "'stael' is not one of note"),
        ("check --fail-on ''", "'' is not one of note"),
        ("compare --json --markdown", "not allowed with"),
        ("best --min --max", "not allowed with"),
        ("plot --smooth 1", "not a weight"),
        ("plot --size 99999x30", "not COLUMNSxLINES"),
        ("ls --\x1b[2J", "--\\x1b[2J"),
    ],
)
def test_bad_usage(tsmon, line, complaint):
    result = tsmon(*shlex.split(line))
    assert (result.code, result.out) == (2, "")
    assert complaint in result.err


def test_version(tsmon):
    assert tsmon("--version") == (0, f"tsmon {__version__}\n", "")


@pytest.mark.parametrize("name", [None, *COMMANDS])
def test_help_has_examples_that_parse(tsmon, name):
    result = tsmon(*filter(None, [name]), "--help")
    assert result.code == 0
    examples = [line.strip() for line in result.out.split("examples:\n")[1].splitlines()]
    for example in examples:
        words = shlex.split(re.split(r" [|>&]|\)\"", example[example.index("tsmon ") :])[0])
        assert name in (None, parse(words[1:]).command)
    assert len(examples) >= 2


def test_the_manual_names_every_flag_and_no_other():
    manual = (PROJECT / "docs" / "commands.md").read_text()
    flags = {flag for one in (ROOT, *COMMANDS.values()) for option in one.options for flag in option.flags}
    assert set(re.findall(r"--[a-z][a-z-]*", manual)) == (flags | {"--help"}) - {"-m", "-0"}


def test_the_axes_are_the_models():
    assert get_args(Axis) == AXES


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("chek", "did you mean 'tsmon check'?"),
        ("list .", "did you mean 'tsmon ls'?"),
        ("status", "'tsmon --help' lists the commands"),
        (". check", "a command goes first"),
    ],
)
def test_a_mistyped_command_gets_a_hint(tsmon, line, hint):
    result = tsmon(*line.split())
    assert result.code == 2
    assert hint in result.err


def test_a_directory_named_like_a_command(tsmon, tmp_path):
    write_checkpoint(tmp_path / "check", 50)
    write_checkpoint(tmp_path / "chek", 100)
    assert "50/1000" in tsmon("./check").out
    assert tsmon("chek")[::2] == (0, "")


@pytest.mark.parametrize("name", ["note", "du", "ls"])
def test_a_commands_name_means_the_command_beside_a_directory_of_that_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert parse([name]).command == name
    assert parse([f"./{name}"]).command == "monitor"
