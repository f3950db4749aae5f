"""The small runs of `fixtures/cases`, each of a kind that is easy to get wrong, against their right answers.

`expected.json` has the answers by case. Its `paths`, `compare` and `age` say how to read the case: the PATHs,
the flags of `compare`, and the seconds since the last write. Each other key names a check of `Case` below.
"""

import csv
import io
import json
import os
import re
import shutil
import time
from functools import cached_property
from pathlib import Path

import pytest

from tests.support.files import PROJECT

CASES = PROJECT / "tests" / "fixtures" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
TIMES = json.loads((CASES / "mtimes.json").read_text())


def lay_out(name, folder, age):
    shutil.copytree(CASES / name, folder)
    times = {folder / path[len(name) + 1 :]: at for path, at in TIMES.items() if path.startswith(f"{name}/")}
    shift = 0 if age is None else time.time() - age - max(times.values())
    for path, at in times.items():
        os.utime(path, (at + shift, at + shift))


def among(value, wanted):
    return value in wanted if isinstance(wanted, list) else value == wanted


class Case:
    def __init__(self, tsmon, paths, compare_flags):
        self.call = lambda command, *flags: tsmon(command, *paths, *flags)
        self.compare_flags = compare_flags
        self.listed = self.call("ls", "--json").json["runs"]
        self.run = self.listed[0]
        self.findings = [finding for run in self.listed for finding in run["findings"]]
        self.raised = [finding for finding in self.findings if finding["severity"] != "note"]

    @cached_property
    def comparison(self):
        return self.call("compare", "--json", *self.compare_flags).json

    def printed(self, *words):
        return [os.path.relpath(line) for line in self.call(*words).out.splitlines()]

    def runs(self, wanted):
        assert among(len(self.listed), wanted)

    def status(self, wanted):
        assert among(self.run["status"], wanted)

    def step(self, wanted):
        assert self.run["step"] == wanted

    def max_steps(self, wanted):
        assert self.run["max_steps"] == wanted

    def cause(self, wanted):
        assert self.run["status"] == "failed" and among(self.run["failure"]["cause"], wanted)

    def says(self, words):
        assert words.lower() in self.run["failure"]["message"].lower()

    def best(self, value):
        assert round(self.run["best"]["value"], 4) == value

    def rows(self, wanted):
        """A metric, the number of its rows and perhaps its last step."""
        rows = list(csv.DictReader(io.StringIO(self.call("export", "-m", wanted[0]).out)))
        assert [wanted[0], len(rows), max(int(row["step"] or 0) for row in rows)][: len(wanted)] == wanted

    def alarms(self, kinds):
        """These stand as warnings or errors. With none given, nothing does."""
        standing = {finding["kind"] for finding in self.raised}
        assert standing >= set(kinds) if kinds else not standing

    def alarmed(self, wanted):
        assert bool(self.raised) == wanted

    def no_alarms(self, kinds):
        assert not [finding for finding in self.findings if finding["kind"] in kinds]

    def check(self, code):
        assert self.call("check").code == code

    def mentions(self, pattern):
        assert re.search(pattern, self.call("check").out, re.IGNORECASE)

    def winner(self, name):
        assert self.comparison["verdict"]["winner"] == name

    def groups(self, sizes):
        assert sorted(len(group["runs"]) for group in self.comparison["groups"]) == sizes

    def best_path(self, path):
        assert self.printed("best") == ([path] if path else [])

    def keeps(self, paths):
        assert set(paths).isdisjoint(self.printed("du", "--spare"))

    def keeps_named(self, _):
        named = {name for one in self.raised for name in re.findall("checkpoint-[0-9]+", one["message"])}
        assert named and named.isdisjoint(Path(path).name for path in self.printed("du", "--spare"))


@pytest.mark.parametrize("name", EXPECTED)
def test_case(name, tsmon, tmp_path, monkeypatch):
    wanted = {"runs": 1, **EXPECTED[name]}
    lay_out(name, tmp_path / "case", wanted.pop("age", None))
    monkeypatch.chdir(tmp_path / "case")
    case = Case(tsmon, wanted.pop("paths", ["."]), wanted.pop("compare", []))
    for check, value in wanted.items():
        getattr(case, check)(value)
