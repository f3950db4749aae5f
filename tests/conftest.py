import os
import sys

import pytest

os.environ["TEXTUAL_FPS"] = "1000"  # so that a test of many keys does not wait for each frame's turn


def pytest_configure(config):
    config.addinivalue_line("markers", "servers(available, reason): needs Slurm or sshd; `make test-servers`")


def pytest_collection_modifyitems(items):
    for item in items:
        for mark in list(item.iter_markers("servers")):
            item.add_marker(pytest.mark.skipif(not mark.kwargs["available"], reason=mark.kwargs["reason"]))


@pytest.fixture(autouse=True)
def private_state_directory(tmp_path_factory, monkeypatch):
    """No test reads or writes the saved views or the notes of whoever runs it."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))


@pytest.fixture(autouse=True)
def close_screens():
    yield
    if module := sys.modules.get("tests.support.screen"):
        for screen in list(module.Screen.opened):
            screen.close()
