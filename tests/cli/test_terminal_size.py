"""A pty whose size was never set, as `docker run -t` and some CI give, has 0 columns."""

import os
import shutil
import sys

import pytest

from tsmon.cli.main import main


@pytest.mark.parametrize("command", ["ls", "check", "plot", "du", "compare"])
def test_a_terminal_without_a_size_is_taken_for_80_columns(real, monkeypatch, command):
    def printed():
        output = []
        with open(os.dup(slave), "w") as stream, monkeypatch.context() as patch:
            patch.setattr(stream, "write", output.append)  # nobody reads the pty, and it would fill up
            patch.setattr(sys, "stdout", stream)
            patch.setattr(shutil, "get_terminal_size", lambda: size)
            assert main([command, str(real / "sweep")]) in (0, 1)
        return "".join(output)

    master, slave = os.openpty()
    size = os.get_terminal_size(slave)  # Python 3.10's shutil passes this on, and later ones mend it
    assert size == (0, 0)
    without = printed()
    size = os.terminal_size((80, 24))
    assert without == printed() != ""
    os.close(master), os.close(slave)
