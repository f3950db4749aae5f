"""SshSource against a real OpenSSH server."""

import errno
import os
import random
import shutil
import socket
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.cli import wait_for
from tests.support.files import write_checkpoint
from tests.support.ssh_sources import assert_serves, failure, listing
from tests.support.ssh_sources import server as server
from tests.support.ssh_sources import source_for as source_for
from tests.support.sshd import (
    PYTHON_38,
    SERVER_PYTHON,
    free_port,
    needs_sshd,
    write_script,
)
from tsmon.sources.base import ENDED, Span, Unreachable
from tsmon.sources.disk.store import DiskStore
from tsmon.sources.poller import StorePoller
from tsmon.sources.ssh import link as ssh_link
from tsmon.sources.ssh.source import AT_ONCE
from tsmon.sources.store import TimedStore

pytestmark = needs_sshd


def test_the_listing_is_that_of_a_local_scan(server, source_for):
    server.add_host("gpu1")
    home = server.home("gpu1")
    for index in range(20):
        write_checkpoint(home / "runs" / f"run-{index}", 50)
    roots, files = listing(source_for("gpu1", "runs", "~/runs/run-1", "", str(home / "absent")))
    assert {given: root[:2] for given, root in roots.items()} == {
        "runs": (str(home / "runs"), "directory"),
        "~/runs/run-1": (str(home / "runs/run-1"), "directory"),
        "": (str(home), "directory"),
        str(home / "absent"): (str(home / "absent"), "missing"),
    }
    poller, local = StorePoller(TimedStore(DiskStore())), {}
    poller.follow([str(home)])
    while len(local) < 20:
        local.update(poller.poll().files)
    assert files == local


def test_changes_and_roots_added_later_are_reported(server, source_for):
    server.add_host("gpu1")
    source = assert_serves(source_for, server)
    newer = write_checkpoint(server.home("gpu1") / "run", 100)
    assert str(newer) in listing(source, until=bool)[1]
    other = write_checkpoint(server.home("gpu1") / "other", 50)
    source.follow(["other"])
    assert str(other) in listing(source)[1]


def test_reads_and_digests_from_many_threads_share_one_connection(server, source_for):
    relay = server.add_host("gpu1")
    data = random.Random(0).randbytes(1 << 20)
    path = server.home("gpu1") / "data"
    path.write_bytes(data)
    source = source_for("gpu1")
    spans = [(0, 0), (0, 1 << 18), (0, 1 << 40), (1 << 19, 1 << 20), (1 << 21, 5)]
    spans += [(start * 1000, start * 77) for start in range(100)]

    def fetch(where):
        span = Span(str(path), *where)
        return source.read([span, span])[1], source.digest(span._replace(size=min(span.size, 1 << 21)))

    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = list(pool.map(fetch, spans))
    wanted = [data[start : start + size] for start, size in spans]
    assert results == [(piece, zlib.crc32(piece)) for piece in wanted]
    assert relay.connections == 1
    gone, folder = source.read([Span(f"{path}-gone", 0, 1), Span(str(path.parent), 0, 1)])
    assert isinstance(gone, FileNotFoundError)
    assert folder.errno == errno.EISDIR
    with pytest.raises(FileNotFoundError):
        source.digest(Span(f"{path}-gone", 0, 1))


def test_state_files_travel_compressed(server, source_for):
    relay = server.add_host("gpu1")
    state = write_checkpoint(server.home("gpu1"), 20_000)
    source = source_for("gpu1")
    before = relay.carried
    assert source.read([Span(str(state), 0, 1 << 30)]) == [state.read_bytes()]
    assert relay.carried - before < state.stat().st_size / 5


def test_what_was_read_ahead_is_not_served_once_the_file_has_changed(server, source_for):
    server.add_host("gpu1")
    path, size = server.home("gpu1") / "trainer_state.json", 256 << 10
    path.write_bytes(b"a" * 4 * size)
    source = source_for("gpu1", "")
    listing(source)
    assert source.read([Span(str(path), 0, size)]) == [b"a" * size]
    path.write_bytes(b"b" * 5 * size)
    listing(source, until=lambda files: files and files[str(path)].size == 5 * size)
    assert source.read([Span(str(path), size, size)]) == [b"b" * size]


def test_after_a_drop_exactly_the_differences_are_reported(server, source_for):
    relay = server.add_host("gpu1")
    run = server.home("gpu1") / "run"
    kept, rotated = write_checkpoint(run, 100), write_checkpoint(run, 50)
    log = run.with_name("slurm-1.out")
    log.write_text("a\n")
    run.with_name("slurm-2.out").write_text("b\n")
    source = source_for("gpu1", "")
    assert len(listing(source)[1]) == 4

    relay.cut()
    assert failure(source).startswith("gpu1: disconnected (")
    with pytest.raises(Unreachable):
        source.read([Span(str(kept), 0, 1)])
    shutil.rmtree(rotated.parent)
    new = write_checkpoint(run, 150)
    os.utime(log, (1, 1))  # a new scan passes over a log this old, but it has not gone
    relay.restore()

    roots, files = listing(source)
    assert roots == {}
    assert {path: entry and entry.size for path, entry in files.items()} == {
        str(rotated): None,
        str(new): new.stat().st_size,
        str(log): 2,
    }
    log.unlink()
    assert listing(source, until=bool)[1] == {str(log): None}


def test_paces_are_given_to_each_new_probe(server, source_for, monkeypatch):
    sent = []
    send = ssh_link.Link.send
    monkeypatch.setattr(ssh_link.Link, "send", lambda link, *all_: (sent.extend(all_), send(link, *all_)))
    relay = server.add_host("gpu1")
    source = assert_serves(source_for, server)
    source.pace({"/run": ENDED})
    relay.cut()
    failure(source)
    sent.clear()
    relay.restore()
    listing(source)
    assert ["pace", "/run", ENDED] in [message.fields for message in sent]


def test_a_silent_drop_is_noticed_at_both_ends(server, source_for, monkeypatch):
    relay = server.add_host("gpu1")
    with monkeypatch.context() as patch:
        patch.setattr(ssh_link, "TIMEOUT_SECONDS", 3)
        patch.setattr(ssh_link, "CLIENT_BEAT_SECONDS", 0.2)
        source = assert_serves(source_for, server)
        (probe,) = server.probes()
        relay.freeze()
        patch.setattr(ssh_link, "SILENT_SECONDS", 1)
        with pytest.raises(Unreachable, match=r"gpu1: disconnected \(no answer\)"):
            source.read([Span("/any", 0, 1)])
    wait_for(lambda: not probe.is_running())
    relay.restore()
    assert listing(source) == ({}, {})


def test_nothing_is_written_or_left_running(server, source_for):
    server.add_host("gpu1", startup="export PYTHONPATH=$HOME")
    home = server.home("gpu1")
    for name in ("json", "zlib", "sitecustomize"):
        (home / f"{name}.py").write_text("open('imported', 'w')")
    write_checkpoint(home / "run", 50)
    before = sorted(home.rglob("*"))
    source = assert_serves(source_for, server)
    (probe,) = server.probes()
    clients = [child for child in psutil.Process().children() if child.name() == "ssh"]
    assert clients
    assert not PYTHON_38 or "3.8" in probe.exe()
    source.close()
    wait_for(lambda: not any(process.is_running() for process in [probe, *clients]))
    assert sorted(home.rglob("*")) == before


@pytest.mark.parametrize("name", ["dash", "bash", "zsh", "fish", "tcsh", "ksh"])
def test_any_login_shell(server, source_for, name):
    server.add_host("gpu1", shell=shutil.which(name) or pytest.skip(f"{name} is not installed"))
    assert_serves(source_for, server)


def test_chatty_start_up_files_do_no_harm(server, source_for):
    startup = """
        echo "$SSH_ORIGINAL_COMMAND"; printf 'Welcome\\377\\0 with no line end'; echo 'quota exceeded' >&2
        timeout 0.1 cat >/dev/null
        (while echo still here; do echo and here >&2; sleep 0.01; done) &
    """
    server.add_host("gpu1", startup=startup)
    source = assert_serves(source_for, server)
    path = server.home("gpu1") / "data"
    path.write_bytes(random.Random(0).randbytes(3 << 20))
    assert source.read([Span(str(path), 0, 3 << 20)]) == [path.read_bytes()]


def test_a_config_meant_for_logging_in_by_hand(server, source_for, tmp_path):
    port = free_port()
    server.add_host(
        "gpu1",
        RequestTTY="force",
        RemoteCommand="exit 3",
        SessionType="none",
        StdinNull="yes",
        ForkAfterAuthentication="yes",
        LocalForward=f"127.0.0.1:{port} 127.0.0.1:{server.port}",
        PermitLocalCommand="yes",
        LocalCommand=f"touch {tmp_path}/ran",
        ControlMaster="auto",
        ControlPath=f"{tmp_path}/c",
        ControlPersist="60",
    )
    assert_serves(source_for, server)
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "c").exists()
    socket.create_server(("127.0.0.1", port)).close()  # still free


def test_through_a_jump_host(server, source_for):
    gate = server.add_host("gate")
    server.add_host("gpu1", ProxyJump="gate")
    assert_serves(source_for, server)
    assert gate.connections == 1


def test_the_users_shared_connection_is_used_and_left_open(server, source_for, tmp_path_factory):
    control = tmp_path_factory.mktemp("c") / "c"
    relay = server.add_host("gpu1", ControlPath=control)
    with subprocess.Popen(["ssh", "-qMN", "gpu1"], stdin=subprocess.DEVNULL) as master:
        try:
            wait_for(control.exists)
            assert_serves(source_for, server).close()
            wait_for(lambda: not server.probes())
            assert (relay.connections, master.poll()) == (1, None)
        finally:
            master.terminate()


@pytest.mark.parametrize("ahead", [0, 3600, -90])
def test_clock_skew(server, source_for, tmp_path, ahead):
    shifted = f"import time;now=time.time;time.time=lambda:now()+{ahead}"
    python = write_script(
        tmp_path / "python",
        f'[ "$2" = -c ] && exit 0\ncode="$5"; shift 5\nexec {SERVER_PYTHON} -I -c "{shifted};$code" "$@"',
    )
    server.add_host("gpu1", python=python)
    assert source_for("gpu1").skew == (pytest.approx(ahead, abs=5) if ahead else 0)


def test_odd_paths_stay_text(server, source_for):
    server.add_host("gpu1", startup="export LC_ALL=C")
    home = server.home("gpu1")
    names = ["-oProxyCommand=x", "a b", 'it\'s "so"', "$(touch ran)", "`touch ran`;*", "größe\n", "\udcff"]
    states = [write_checkpoint(home / name, 50) for name in names]
    source = source_for("gpu1", *names)
    assert set(listing(source)[1]) == set(map(str, states))
    assert source.read([Span(str(state), 0, 1) for state in states]) == [b"{"] * len(names)
    assert sorted(os.listdir(home)) == sorted(names)
