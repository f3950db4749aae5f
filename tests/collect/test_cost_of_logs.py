"""The work that logs cause, counted in bytes and calls."""

import time

import pytest

from tests.support.clock import START, SteppedReader
from tests.support.files import history, write_checkpoint
from tests.support.live import read_run, read_runs
from tests.support.printing import with_bar, write_log
from tsmon.collect import tracker
from tsmon.collect.logs import log_set
from tsmon.collect.logs.launches import Launch
from tsmon.collect.logs.log_file import LogFile
from tsmon.formats.console import frames
from tsmon.formats.console.parser import ConsoleParser
from tsmon.sources.store import TimedStore

OLD = time.time() - 9000
NOISE = ("x" * 99 + "\n") * 60_000


def counted(monkeypatch, owner, name, weigh=lambda result: 1):
    real, weights = getattr(owner, name), []

    def counting(*arguments):
        result = real(*arguments)
        weights.append(weigh(result))
        return result

    monkeypatch.setattr(owner, name, counting)
    return weights


def test_drawings_between_rows_are_not_read(monkeypatch):
    calls, parser = counted(monkeypatch, frames, "_frame"), ConsoleParser()
    parser.feed(b"".join(b"\r  1%%|#  | %d/50000 [00:10<01:00,  9.00it/s]" % n for n in range(1, 20_001)))
    assert parser.facts.step == 20_000
    assert len(calls) < 20


@pytest.mark.parametrize(("saved", "whole"), [(1000, False), (900, False), (100, True)])
def test_of_a_long_log_only_the_end_is_read_if_a_state_file_has_the_rest(tmp_path, monkeypatch, saved, whole):
    write_checkpoint(tmp_path, saved, mtime=OLD)
    text = with_bar(history(1000))
    middle = text.index("\r 50%")
    write_log(tmp_path / "train.log", text[:middle] + NOISE + text[middle:], OLD + 5)
    sizes = counted(monkeypatch, TimedStore, "read_spans", lambda parts: sum(map(len, parts)))
    assert len(read_run(tmp_path).metrics["loss"]) == 100
    assert (sum(sizes) > len(NOISE) / 10) == whole


def test_a_log_that_matches_no_run_is_not_compared_with_all_of_them(tmp_path, monkeypatch):
    for index in range(30):
        write_checkpoint(tmp_path / f"saved{index}", 100, history(100, scale=1 + index), OLD)
        write_log(tmp_path / f"unsaved{index}/train.log", with_bar(history(50, scale=100 + index)), OLD)
    calls = counted(monkeypatch, Launch, "agrees_with")
    assert len(read_runs(tmp_path)) == 60
    assert len(calls) < 100


def test_a_bar_in_one_log_causes_no_work_for_the_other_runs(tmp_path, monkeypatch):
    for index in range(5):
        write_checkpoint(tmp_path / f"r{index}", 100, mtime=START - 9000)
        log = write_log(tmp_path / f"r{index}/train.log", with_bar(history(150)), START - 8990)
    stepped = SteppedReader(tmp_path)
    stepped.after(0)
    assignments, verdicts = counted(monkeypatch, log_set, "assign"), counted(monkeypatch, tracker, "liveness")
    with log.open("a") as file:
        file.write("\r 15%|#   | 157/1000 [02:37<14:03,  1.00it/s]")
    assert sorted(run.step for run in stepped.after(1).runs) == [150, 150, 150, 150, 157]
    assert (len(assignments), len(verdicts)) == (0, 1)


def test_no_run_waits_for_a_long_log_and_its_death_does_not_wait_for_its_rows(tmp_path, monkeypatch):
    write_checkpoint(tmp_path / "long", 100, mtime=START - 9000)
    text = with_bar(history(900))
    middle = text.index("\r 50%")
    death = "\nTraceback (most recent call last):\n  File 'x'\nValueError: no more data\n"
    write_log(tmp_path / "long/train.log", text[:middle] + NOISE + text[middle:] + death, START - 8000)
    write_checkpoint(tmp_path / "short", 100, mtime=START)
    log = write_log(tmp_path / "short/train.log", with_bar(history(110)), START)
    stepped, advance = SteppedReader(tmp_path), LogFile.advance
    monkeypatch.setattr(LogFile, "advance", lambda *given: advance(*given) or stepped.clock.sleep(0.06))
    for _ in range(3):
        stepped.reader.step()
    write_log(log, with_bar(history(120)), START + 1)
    stepped.reader.step()
    short, long = sorted(stepped.reader.snapshot.runs, key=lambda run: run.name != "short")
    assert (long.partial, long.step, long.ending) == (True, 100, "ValueError: no more data")
    assert (short.partial, short.step) == (False, 120)
    while stepped.reader.snapshot.loading:
        stepped.reader.step()
    long = next(run for run in stepped.reader.snapshot.runs if run.name == "long")
    assert (long.partial, long.step, long.ending) == (False, 900, "ValueError: no more data")


def test_a_folder_of_logs_alone_is_not_shared_out_once_for_each(tmp_path, monkeypatch):
    for index in range(100):
        write_log(tmp_path / f"slurm-{index}.out", with_bar(history(50, scale=1 + index)), START - 9000)
    assignments, stepped = counted(monkeypatch, log_set, "assign"), SteppedReader(tmp_path)
    while stepped.reader.snapshot.loading:
        stepped.reader.step()
    assert len(stepped.reader.snapshot.runs) == 100 and len(assignments) < 10
