"""Fixtures and checks for tests of SshSource."""

import contextlib

import pytest

from tests.support.cli import wait_for
from tests.support.files import write_checkpoint
from tests.support.sshd import (
    serving,
)
from tsmon.sources.base import Span, Unreachable
from tsmon.sources.ssh.source import Backoff, SshSource

QUICK = Backoff(failed=(0.05, 0.2))


def ask_through(monkeypatch, program):
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    monkeypatch.setenv("SSH_ASKPASS", str(program))


@pytest.fixture
def server(tmp_path):
    banner = tmp_path / "banner"
    banner.write_text("Authorised use only.\nPermission denied to all others.\n")
    with serving(tmp_path / "ssh", f"Banner {banner}") as server:
        yield server


@pytest.fixture
def source_for(monkeypatch):
    ask_through(monkeypatch, "/absent")  # never on the terminal of whoever runs the tests
    with contextlib.ExitStack() as stack:

        def make(host, *roots, connect=True, backoff=QUICK):
            source = stack.enter_context(contextlib.closing(SshSource(host, poll=0.05, backoff=backoff)))
            source.follow(roots)
            if connect:
                source.connect()
            return source

        yield make


def listing(source, until=lambda files: True):
    """All that is reported up to the end of a scan after which `until` holds."""
    roots, files = {}, {}

    def settled():
        with contextlib.suppress(Unreachable):
            changes = source.changes(0.2)
            roots.update(changes.roots)
            files.update(changes.files)
            return not changes.scanning and until(files)

    wait_for(settled)
    return roots, files


def failure(source):
    with pytest.raises(Unreachable) as caught:
        wait_for(lambda: not source.changes(0.2))
    assert str(caught.value).isprintable()
    return str(caught.value)


def assert_serves(source_for, server, host="gpu1"):
    state = write_checkpoint(server.home(host) / "run", 50)
    source = source_for(host, "run")
    assert list(listing(source)[1]) == [str(state)]
    assert source.read([Span(str(state), 0, 1 << 30)]) == [state.read_bytes()]
    return source
