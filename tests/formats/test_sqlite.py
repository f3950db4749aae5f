"""Against the real library, which is writing."""

import os
import random
from contextlib import closing

import pytest

from tests.support.trackers import TRACKIO_TABLES, database, trackio_log
from tsmon.formats.trackers.database import TrackerDatabase

JOURNALS = pytest.mark.parametrize("journal", ["delete", "persist", "wal"])


class Guest:
    def __init__(self, path):
        self.database = TrackerDatabase(str(path), True)
        self.bytes_read = 0
        self.before_read = lambda: None

    def read(self, path, spans):
        self.before_read()
        with open(path, "rb") as file:
            pieces = [os.pread(file.fileno(), size, start) for start, size in spans]
        self.bytes_read += sum(map(len, pieces))
        return pieces

    def losses(self):
        while self.database.ask(self.read):
            pass
        return [value for run in self.database.facts.recordings for value in run.metrics["loss"].values]


class Writer:
    def __init__(self, path, journal, page_size=512):
        self.connection = database(path, TRACKIO_TABLES, journal, page_size)
        self.close, self.execute = self.connection.close, self.connection.execute
        self.losses = []
        self._random = random.Random(0)

    def log(self, rows=1, commit=True):
        self.execute("BEGIN")
        losses = [self._random.random() for _ in range(rows)]
        for step, loss in enumerate(losses, len(self.losses)):
            text = "x" * self._random.choice([0, 0, 370, 1500])  # the longer ones overflow a small page
            trackio_log(self.connection, "a", step, {"loss": loss, "text": text})
        if commit:
            self.execute("COMMIT")
            self.losses += losses


@JOURNALS
@pytest.mark.parametrize("page_size", [512, 65536])
def test_only_what_is_new_is_read_and_no_file_is_left(tmp_path, journal, page_size):
    guest = Guest(tmp_path / "a.db")
    with closing(Writer(tmp_path / "a.db", journal, page_size)) as writer:
        writer.log(1000 if page_size == 512 else 300)
        assert guest.losses() == writer.losses
        writer.log()
        guest.bytes_read = 0
        assert guest.losses() == writer.losses
        assert guest.bytes_read < 40 * page_size
    files = sorted(tmp_path.iterdir())
    assert Guest(tmp_path / "a.db").losses() == guest.losses() == writer.losses
    assert sorted(tmp_path.iterdir()) == files


@JOURNALS
def test_a_commit_before_every_read_neither_waits_nor_garbles(tmp_path, journal):
    guest = Guest(tmp_path / "a.db")
    with closing(Writer(tmp_path / "a.db", journal)) as writer:
        writer.execute("PRAGMA wal_autocheckpoint=20")
        writer.log(20)
        guest.before_read = lambda: len(writer.losses) < 600 and writer.log()
        while len(writer.losses) < 600:
            seen = guest.losses()
            assert seen == writer.losses[: len(seen)]
            assert guest.database.facts.damage is None
        assert guest.losses() == writer.losses


@JOURNALS
def test_a_write_that_is_not_committed_is_not_seen(tmp_path, journal):
    with closing(Writer(tmp_path / "a.db", journal)) as writer:
        writer.log(50)
        writer.execute("PRAGMA cache_size=2")  # so that it reaches the disk
        writer.log(200, commit=False)
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) > 100_000
        assert Guest(tmp_path / "a.db").losses() == writer.losses


def test_deleted_rows_make_it_start_over(tmp_path):
    guest = Guest(tmp_path / "a.db")
    with closing(Writer(tmp_path / "a.db", "delete")) as writer:
        writer.log(50)
        guest.losses()
        writer.execute("DELETE FROM metrics WHERE step >= 20")
        writer.execute("VACUUM")
        assert guest.losses() == writer.losses[:20]


def test_damage_is_told_and_the_rows_before_it_stay(tmp_path):
    with closing(Writer(tmp_path / "a.db", "delete", 4096)) as writer:
        writer.log(500)
    os.truncate(tmp_path / "a.db", 30 * 4096)
    guest = Guest(tmp_path / "a.db")
    seen = guest.losses()
    assert len(seen) > 100
    assert seen == writer.losses[: len(seen)]
    assert guest.database.facts.damage == "the database is damaged or cut off at page 31"


def test_no_damage_raises_or_hangs(tmp_path):
    with closing(Writer(tmp_path / "a.db", "delete")) as writer:
        writer.log(12)
    whole, chance, told = (tmp_path / "a.db").read_bytes(), random.Random(1), 0
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(20):
            data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "a.db").write_bytes(data)
        guest = Guest(tmp_path / "a.db")
        assert not all(guest.database.ask(guest.read) for _ in range(200))
        told += bool(guest.database.facts.damage)
    assert told > 100
