"""Each way of not getting through gives one clear line, and holds up nothing else."""

from itertools import islice

import pytest

from tests.support.cli import wait_for
from tests.support.ssh_sources import ask_through, assert_serves, failure, listing
from tests.support.ssh_sources import server as server
from tests.support.ssh_sources import source_for as source_for
from tests.support.sshd import (
    SERVER_PYTHON,
    free_port,
    needs_sshd,
    public,
    write_script,
)
from tsmon.sources.ssh import command as ssh_command
from tsmon.sources.ssh.source import Backoff, connect_all

pytestmark = needs_sshd


def test_a_wrong_host(server, source_for):
    port = free_port()
    server.add_host("gpu1", Port=port, LogLevel="QUIET")
    assert failure(source_for("gpu1")) == f"gpu1: connect to host 127.0.0.1 port {port}: Connection refused"


def test_a_refused_key_is_not_tried_again_and_again(server, source_for):
    key = server.new_key("other")
    relay = server.add_host("gpu1", IdentityFile=key, User="nobody-at-all")
    source = source_for("gpu1")
    assert (
        failure(source) == "gpu1: login refused for nobody-at-all@127.0.0.1 (the server accepts: publickey)"
    )
    assert relay.connections == 1


def test_a_rescan_tries_again_at_once(server, source_for):
    key = server.new_key("other")
    server.add_host("gpu1", IdentityFile=key)
    source = source_for("gpu1", "", backoff=Backoff(refused=(600,)))
    assert "login refused" in failure(source)
    server.authorized_keys.write_text(public(key))
    source.rescan()
    assert listing(source)[0][""].kind == "directory"


def test_host_keys_are_checked(server, source_for):
    server.add_host("new", HostKeyAlias="new")
    server.add_host("changed", HostKeyAlias="changed")
    known = f"changed {public(server.key)}"
    server.known_hosts.write_text(known)
    assert failure(source_for("new")).startswith("new: the host key is not known")
    assert failure(source_for("changed")).startswith("changed: the host key has changed")
    assert server.known_hosts.read_text() == known


@pytest.mark.parametrize(
    ("startup", "reason"),
    [
        ("echo This account is not available.; exit 1", "did not run Python: This account is not available"),
        ("exec yes", "start-up files print without end"),
        ("echo tsmon is ready; exec yes", "the server sent endless other output"),
    ],
)
def test_a_server_that_does_not_run_the_probe(server, source_for, startup, reason):
    server.add_host("gpu1", startup=startup)
    assert failure(source_for("gpu1")).endswith(reason)


def test_no_python(server, source_for):
    server.add_host(
        "gpu1", startup="SSH_ORIGINAL_COMMAND=$(echo \"$SSH_ORIGINAL_COMMAND\" | sed 's/python/no/g')"
    )
    assert failure(source_for("gpu1")) == "gpu1: no Python 3.8 or newer on the server's PATH"


def test_an_unusable_python3_is_passed_over(server, source_for, tmp_path):
    server.add_host("gpu1", python=write_script(tmp_path / "old", "echo Python 3.6; exit 1"))
    (server.home("gpu1").with_name("bin") / "python").symlink_to(SERVER_PYTHON)
    assert_serves(source_for, server)


def test_start_up_files_that_never_end(server, source_for, monkeypatch):
    server.add_host("gpu1", startup=": > started; exec cat")
    source = source_for("gpu1", connect=False)
    connect_all([source])
    wait_for((server.home("gpu1") / "started").exists)
    monkeypatch.setattr(ssh_command, "START_SECONDS", 0.5)
    assert failure(source) == "gpu1: the shell's start-up files do not end"


def test_a_dead_host_holds_up_no_other(server, source_for, monkeypatch):
    ask_through(monkeypatch, "false")  # somebody could be asked, so the logins are waited for
    server.add_host("dead", ConnectTimeout=600).freeze()
    server.add_host("gpu1")
    dead, live = source_for("dead", "", connect=False), source_for("gpu1", "", connect=False)
    connect_all([dead, live])
    assert listing(live)[0][""].kind == "directory"
    assert dead.changes(0) == ({}, {}, True)


def test_retries_back_off(server, source_for):
    relay = server.add_host("gpu1", IdentityFile=server.new_key("other"))
    source_for("gpu1", backoff=Backoff(refused=(0, 0, 600)))
    wait_for(lambda: relay.connections == 3)
    after_failure, _ = Backoff(failed=(1, 2, 4)).pauses()
    assert list(islice(after_failure, 4)) == [1, 2, 4, 4]
