"""Every recorded release still holds. README.md says what may change."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.release.commands import portable, run_command
from tests.release.corrections import CORRECTIONS
from tests.release.inputs import checksums, copy_inputs
from tests.release.matching import corrected, differences, without_additions
from tests.release.views import view_file_name, views_directory
from tests.release.watching import run_watch
from tests.support.cli import TSMON
from tests.support.tty import tty  # noqa: F401

HERE = Path(__file__).parent
VERSIONS = sorted(path.parent.name for path in HERE.glob("*/release.json"))
FILES = sorted((path.parts[-3], f"commands/{path.stem}") for path in HERE.glob("*/commands/*.json"))


def recording(version, name):
    return json.loads((HERE / version / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("release").resolve() / "inputs"
    copy_inputs(root)
    return root


def run_case(root, case):
    if "steps" in case:
        return run_watch(TSMON, root, case["command"], case["run"], case["steps"])
    return run_command(TSMON, root, case["command"], case["output"])


def question(case):
    return json.dumps({**case, "result": None}, sort_keys=True)


def broken_promises(version, name, case, result):
    result = without_additions(result, case["result"], recording(version, "release"))
    expected = corrected(
        case["result"], [it for it in CORRECTIONS if (it.version, it.case) == (version, name)]
    )
    return [f"{version} {name!r} {line}" for line in differences(expected, result)][:20]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_fixtures_are_those_that_were_recorded(version):
    assert recording(version, "release")["inputs"].items() <= checksums().items()


def test_every_correction_names_a_recorded_case():
    cases = {(version, name) for version, file in FILES for name in recording(version, file)}
    assert cases and {(it.version, it.case) for it in CORRECTIONS} <= cases


@pytest.mark.parametrize("file", sorted({file for _, file in FILES}))
def test_commands_give_what_was_recorded(root, file):
    versions = [version for version in VERSIONS if (version, file) in FILES]
    cases = [(version, *item) for version in versions for item in recording(version, file).items()]
    distinct = {question(case): case for *_, case in cases}  # most are in several releases, and run once
    with ThreadPoolExecutor(4) as pool:
        results = dict(zip(distinct, pool.map(partial(run_case, root), distinct.values()), strict=True))
    lines = [
        line
        for version, name, case in cases
        for line in broken_promises(version, name, case, results[question(case)])
    ]
    assert not lines, "\n".join(lines)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_rule_for_a_views_file_name_is_the_released_one(version):
    example = recording(version, "view")["file name"]
    assert view_file_name(example["paths"]) == example["name"]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_saved_view_opens_whole_and_survives_being_saved_again(version, root, tmp_path, tty):  # noqa: F811
    recorded = recording(version, "view")["content"]
    text = json.dumps(recorded).replace("<root>", str(root))
    paths = json.loads(text)["paths"]
    file = views_directory(tmp_path) / view_file_name(paths)
    file.parent.mkdir(parents=True)
    file.write_text(text)

    def open_and_check(smoothing):
        terminal = tty(*paths, size=(140, 30), XDG_STATE_HOME=str(tmp_path))
        terminal.shows("4 runs", "2 marked", "● lr-1e1", "■ lr-1e-3", "> grad_norm", "best eval_loss▴")
        terminal.ready().send("c")
        terminal.shows("eval_accuracy, lower is better", f"by epoch · log · smooth {smoothing}")
        terminal.until(lambda: any("lr-1e-3" in it and "baseline" in it for it in terminal.text.split("\n")))
        assert "clipped" not in terminal.text  # this overlay is clipped unless the user chose otherwise
        return terminal

    terminal = open_and_check(smoothing=0.9)
    terminal.send("e")
    terminal.shows("smooth 0.99").send("q")
    assert terminal.wait() == 0
    saved = portable(json.loads(file.read_text()), root)
    if saved["format"] == recorded["format"]:  # a later format is judged by the screen alone
        assert not list(differences(recorded | {"smoothing": 0.99}, saved))
    open_and_check(smoothing=0.99)
