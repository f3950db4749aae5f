import subprocess
import sys

import pytest

from tests.support.files import history, state_text
from tests.support.logs import event
from tsmon.formats.log_formats import LOG_FORMATS, Opened, format_by_content
from tsmon.frameworks import files
from tsmon.frameworks.table import DEFAULT

STATE = state_text(history(20))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("events.out.tfevents.1700000000.node.log", "events"),
        ("trainer_log.jsonl", "jsonl"),
        ("logging.jsonl", "jsonl"),
        ("slurm-1.out", "console"),
        ("train.jsonl", "other_table"),
        ("job.log.gz", None),
    ],
)
def test_formats_by_name(name, expected):
    found = files.log_format(name)
    assert (found and found.name) == expected


@pytest.mark.parametrize(
    ("name", "head", "expected"),
    [
        ("copy", event(1, "train/loss", 1.0), "events"),
        ("copy.json", b'{"current_steps": 1, "total_steps": 9}\n', "jsonl"),
        ("copy", b"Loading the model\n", "console"),
        ("copy", b"\0\0\0\0truncated under its writer\n", "console"),
        ("job.log", b'{"level": "info"}\n', "console"),
        ("copy.json", b"{'loss': 1.0, 'epoch': 0.1}\n", "console"),
        ("copy.json", b"", None),
        ("weights", b"\x80\x02\0\0" * 10, None),
        *(("job.log", STATE.encode(form), None) for form in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_formats_by_content(name, head, expected):
    found = format_by_content(name, head)
    assert (found and found.name) == expected


FED = [each for each in LOG_FORMATS if hasattr(each.new_parser(Opened("log", DEFAULT)), "feed")]


@pytest.mark.parametrize("log_format", FED, ids=lambda each: each.name)
def test_an_empty_log_has_no_rows_and_no_damage(log_format):
    parser = log_format.new_parser(Opened("log", DEFAULT))
    assert (parser.feed(b""), parser.facts.damage, parser.facts.foreign) == ([], None, False)


def test_no_parser_is_imported_at_start_up():
    program = "import sys, tsmon.collect.monitor; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {type(each.new_parser(Opened("log", DEFAULT))).__module__ for each in LOG_FORMATS}.isdisjoint(
        imported
    )
