import pytest


@pytest.fixture(autouse=True)
def private_state_directory(tmp_path_factory, monkeypatch):
    """No test reads or writes the saved views of whoever runs it."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
