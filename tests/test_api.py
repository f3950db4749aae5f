"""`tsmon.load()`."""

import json
import subprocess
import sys
import threading
from dataclasses import asdict

import pytest

import tsmon as library
from tests.support.cli import tsmon  # noqa: F401
from tests.support.files import restore_real, write_checkpoint
from tests.support.sshd import free_port, needs_sshd, serving
from tsmon.present.records import dumps


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return restore_real(tmp_path_factory.mktemp("real"))


def python(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()


def test_it_gives_what_the_json_and_the_export_give(tsmon, real):  # noqa: F811
    runs = library.load(real)
    assert json.loads(dumps([asdict(run) for run in runs])) == tsmon("ls", real, "--json").json["runs"]
    exported = list(map(json.loads, tsmon("export", real, "--format", "jsonl").out.splitlines()))
    assert json.loads(dumps([row for run in runs for row in run.rows()])) == exported


def test_pandas_takes_rows_and_runs(real):
    pandas = pytest.importorskip("pandas")
    (run,) = library.load(real / "nan", where="unfiltered")
    frame = pandas.DataFrame(run.rows())
    assert list(frame) == ["run", "metric", "step", "value", "epoch", "time"]
    assert frame.value.dtype == float and frame.value.isna().any()
    assert list(pandas.DataFrame(library.load(real / "sweep")).status) == ["finished"] * 4


def test_the_query_the_notes_and_the_default_path(tsmon, tmp_path):  # noqa: F811
    for name in "abc":
        write_checkpoint(tmp_path / name, 50)
    tsmon("note", "a", "--tag", "keep")
    tsmon("note", "b", "--hide")
    assert [(run.name, run.tags) for run in library.load()] == [("a", ["keep"]), ("c", [])]
    assert repr(library.load(where="hidden")) == "[<tsmon.Run 'b': running, step 50>]"
    assert library.load(where="failed") == []


def test_bad_input_raises_and_prints_nothing(tmp_path, real, capfd):
    assert library.load(tmp_path, where="eval_loss<2") == []
    with pytest.raises(FileNotFoundError, match="absent"):
        library.load(real / "sweep", tmp_path / "absent")
    with pytest.raises(ValueError, match="did you mean failed"):
        library.load(real / "sweep", where="faild")
    with pytest.raises(ValueError, match="empty"):
        library.load("")
    assert capfd.readouterr() == ("", "")


def test_importing_is_free_and_loading_leaves_nothing_behind(real):
    assert python("import sys; had = set(sys.modules); import tsmon; print(*set(sys.modules) - had)") == [
        "tsmon"
    ]
    code = f"import tsmon, sys, threading; tsmon.load({str(real)!r})"
    threads, *modules = python(f"{code}; print(threading.active_count(), *sys.modules)")
    assert threads == "1" and not {"textual", "plotext", "tsmon.ui"} & set(modules)
    assert python("from tsmon import *; print(*(name for name in dir() if name[0] != '_'))") == [
        "Run",
        "load",
    ]


@needs_sshd
def test_over_ssh(tmp_path, real):
    with serving(tmp_path / "ssh") as server:
        server.add_host("box")
        server.add_host("down", Port=free_port())
        before = set(threading.enumerate())
        assert len(library.load(f"box:{real}/sweep")) == 4
        with pytest.raises(ConnectionError, match="down"):
            library.load("down:runs")
        assert not [
            one for one in set(threading.enumerate()) - before if one.name.startswith(("tsmon", "ssh"))
        ]
