"""Jump hosts, shared connections, security keys and login URLs, against two real OpenSSH servers."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import TSMON, wait_for
from tests.support.files import write_checkpoint
from tests.support.ssh_sources import ask_through, assert_serves, failure, listing
from tests.support.ssh_sources import server as server
from tests.support.ssh_sources import source_for as source_for
from tests.support.sshd import Server, needs_sshd, public, write_script
from tsmon.sources.base import Unreachable
from tsmon.sources.ssh import command
from tsmon.sources.ssh.source import Backoff

pytestmark = needs_sshd

# OpenSSH's own software security key, from Debian's openssh-tests.
SECURITY_KEY = Path(os.environ.get("SK_DUMMY", "/usr/lib/openssh/regress/misc/sk-dummy/sk-dummy.so"))
URL = "To log in, visit https://login.invalid/a1"


@pytest.fixture
def gate(tmp_path, server):
    """A second server, which also takes passwords. The first one's `ssh` knows it as `gate`."""
    with contextlib.closing(
        Server(tmp_path / "gate", "PasswordAuthentication yes\nLogLevel VERBOSE")
    ) as gate:
        with server.known_hosts.open("a") as known:
            known.write(f"gate {public(gate.host_key)}")
        gate.authorized_keys.write_text(public(server.key))
        yield gate


def add_gate(server, gate, **options):
    server.add_host("gate", **{"Port": gate.port, "HostKeyAlias": "gate", **options})
    assert server.configuration("gate")["hostname"] == "127.0.0.1"


def locked_key(server, accepted_by):
    key = server.new_key("locked", passphrase="open sesame")
    accepted_by.authorized_keys.write_text(public(key))
    return key


def passwords_sent(gate):
    """sshd logs the first empty password as the method `none`."""
    return gate.log.count("Failed password") + gate.log.count("Failed none")


def without_terminal(*words, **variables):
    return subprocess.run(
        [*TSMON, *words],
        capture_output=True,
        text=True,
        env=os.environ | variables,
        timeout=60,
        start_new_session=True,
    )


def test_runs_are_read_through_a_jump_host(server, gate, source_for):
    add_gate(server, gate)
    server.add_host("gpu1", ProxyJump="gate")
    assert_serves(source_for, server)
    assert gate.log.count("Accepted publickey") == 1


@pytest.mark.parametrize(
    "way",
    [{"ProxyJump": "gate"}, {"ProxyJump": "first,gate"}, {"ProxyCommand": "ssh -W %h:%p gate"}],
    ids=str,
)
def test_no_password_is_sent_to_a_jump_host_unasked(server, gate, source_for, way):
    add_gate(server, gate, User="nobody-at-all")
    server.add_host("first")
    server.add_host("gpu1", **way)
    assert failure(source_for("gpu1", backoff=Backoff(refused=(0.01, 600)))) == (
        "gpu1: the jump host asks a question (nobody-at-all@gate's password)"
    )
    wait_for(lambda: gate.log.count("Connection closed by invalid user") == 2)
    assert passwords_sent(gate) == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="sshd needs root for PAM")
def test_no_code_is_sent_to_a_jump_host_unasked(server, source_for, tmp_path):
    settings = "KbdInteractiveAuthentication yes\nUsePAM yes\nLogLevel VERBOSE"
    with contextlib.closing(Server(tmp_path / "gate", settings)) as gate:
        add_gate(server, gate, User="nobody-at-all", HostKeyAlias="new", StrictHostKeyChecking="accept-new")
        server.add_host("gpu1", ProxyJump="gate")
        assert "the jump host asks a question" in failure(source_for("gpu1"))
        wait_for(lambda: "Connection closed by invalid user" in gate.log)
        assert "Postponed keyboard-interactive" in gate.log
        assert "Failed keyboard-interactive" not in gate.log


@pytest.mark.parametrize("required", ["prefer", "force"])
def test_no_password_is_sent_where_the_users_askpass_cannot_run(server, gate, required):
    add_gate(server, gate, User="nobody-at-all")
    result = without_terminal("ls", "gate:", SSH_ASKPASS_REQUIRE=required, SSH_ASKPASS="/absent", DISPLAY="")
    assert "login refused" in result.stderr
    assert passwords_sent(gate) == 0


def test_no_jump_host_is_tried_without_our_askpass(server, gate, source_for, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # as if an installer had dropped its permissions
    add_gate(server, gate, User="nobody-at-all")
    server.add_host("gpu1", ProxyJump="gate")
    assert "to be executable" in failure(source_for("gpu1"))
    assert "Connection from" not in gate.log


def test_a_jump_host_gets_only_the_password_that_was_typed(server, gate, tty):
    add_gate(server, gate, User="nobody-at-all", NumberOfPasswordPrompts=1)
    server.add_host("gpu1", ProxyJump="gate")
    terminal = tty("ls", "gpu1:", size=(160, 40))
    terminal.expect("password: ", "wrong\n")
    assert terminal.wait() == 2
    assert passwords_sent(gate) == 1


def test_a_locked_key_is_passed_over_at_a_jump_host(server, gate, source_for):
    key = locked_key(server, gate)
    gate.authorized_keys.write_text(public(key) + public(server.key))
    add_gate(server, gate, IdentityFile=f"{key}\n  IdentityFile {server.key}")
    server.add_host("gpu1", ProxyJump="gate")
    assert_serves(source_for, server)


def test_the_key_of_a_jump_host_is_checked(server, gate, source_for):
    add_gate(server, gate, HostKeyAlias="new")
    server.add_host("gpu1", ProxyJump="gate")
    assert "the host key is not known" in failure(source_for("gpu1"))


def test_a_person_may_take_their_time_at_a_jump_host(server, gate, source_for, monkeypatch, tmp_path):
    ask_through(monkeypatch, write_script(tmp_path / "person", "echo open sesame"))
    add_gate(server, gate, IdentityFile=locked_key(server, gate))
    server.add_host("gpu1", ProxyJump="gate")
    assert_serves(source_for, server)
    options = {
        host: str(command.invocation(host, prompt=True, timeout=300).arguments) for host in ("gate", "gpu1")
    }
    assert "ConnectTimeout" in options["gate"] and "ConnectTimeout" not in options["gpu1"]


def add_host_with_login_url(server, gate, signed_in):
    """Its ProxyCommand waits for a file, as that of a single sign-on waits for the browser."""
    script = f'echo "{URL}" >&2; until [ -e {signed_in} ]; do sleep 0.05; done; exec ssh -W "$1" gate'
    add_gate(server, gate)
    return server.add_host("gpu1", ProxyCommand=f"{write_script(signed_in.with_name('sso'), script)} %h:%p")


def test_a_login_url_is_shown_before_the_runs(server, gate, tmp_path, tty):
    add_host_with_login_url(server, gate, tmp_path / "signed-in")
    write_checkpoint(server.home("gpu1") / "alpha", 100)
    terminal = tty("ls", "gpu1:", size=(160, 40))
    terminal.expect(f"tsmon: gpu1: {URL}")
    (tmp_path / "signed-in").touch()
    terminal.expect("alpha")
    assert terminal.wait() == 0


def test_a_login_url_after_a_drop_is_a_notice(server, gate, source_for, tmp_path, capsys):
    signed_in = tmp_path / "signed-in"
    signed_in.touch()
    relay = add_host_with_login_url(server, gate, signed_in)
    source = assert_serves(source_for, server)
    signed_in.unlink()
    capsys.readouterr()
    relay.cut()
    relay.restore()

    def shows_url():
        try:
            source.changes(0.2)
        except Unreachable as error:
            return str(error) == f"gpu1: disconnected ({URL})"

    wait_for(shows_url)
    assert capsys.readouterr().err == ""  # the screen may be open
    signed_in.touch()
    listing(source)


def test_a_url_is_not_shown_if_the_login_does_not_wait(server, gate, tmp_path):
    (tmp_path / "signed-in").touch()
    add_host_with_login_url(server, gate, tmp_path / "signed-in")
    write_checkpoint(server.home("gpu1") / "alpha", 100)
    result = without_terminal("ls", "gpu1:")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not SECURITY_KEY.exists(), reason="needs the package openssh-tests")
@pytest.mark.parametrize("passphrase", ["", "open sesame"])
@pytest.mark.parametrize("at_gate", [False, True])
def test_a_security_key_says_that_it_waits(server, gate, tmp_path, monkeypatch, passphrase, at_gate, tty):
    key = tmp_path / "token"
    keygen = ["ssh-keygen", "-t", "ed25519-sk", "-w", SECURITY_KEY, "-N", passphrase, "-f", key]
    subprocess.run(keygen, check=True, capture_output=True)
    touch = write_script(tmp_path / "touch", 'sleep 0.5; exec /usr/lib/openssh/ssh-sk-helper "$@"')
    monkeypatch.setenv("SSH_SK_HELPER", str(touch))
    (gate if at_gate else server).authorized_keys.write_text(public(key))
    options = {"IdentityFile": key, "SecurityKeyProvider": SECURITY_KEY}
    add_gate(server, gate, **options)
    server.add_host("gpu1", **({"ProxyJump": "gate"} if at_gate else options))
    write_checkpoint(server.home("gpu1") / "alpha", 100)
    terminal = tty("ls", "gpu1:", size=(160, 40))
    if passphrase:
        terminal.expect("Enter passphrase")
        terminal.expect("': ", f"{passphrase}\n")
    terminal.expect("Confirm user presence")
    assert terminal.wait() == 0


def test_a_shared_connection_is_used_but_neither_started_nor_ended(server, source_for, tmp_path_factory):
    control = tmp_path_factory.mktemp("c") / "s"  # the path of a socket must be short
    relay = server.add_host("gpu1", ControlMaster="auto", ControlPath=control, ControlPersist=60)
    assert_serves(source_for, server).close()
    assert not control.exists()
    subprocess.run(["ssh", "gpu1", "true"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    try:
        server.authorized_keys.write_text("")
        source = source_for("gpu1", "run")
        assert listing(source)[1]
        source.close()
        wait_for(lambda: not server.probes())
        assert relay.connections == 2
        assert subprocess.run(["ssh", "-O", "check", "gpu1"], capture_output=True).returncode == 0
    finally:
        subprocess.run(["ssh", "-O", "exit", "gpu1"], capture_output=True)


def test_a_jump_hosts_shared_connection_is_started_and_outlives_ours(
    server, gate, source_for, tmp_path_factory
):
    control = tmp_path_factory.mktemp("c") / "s"
    add_gate(server, gate, ControlMaster="auto", ControlPath=control, ControlPersist=60)
    server.add_host("gpu1", ProxyJump="gate")
    try:
        assert_serves(source_for, server).close()
        wait_for(lambda: not server.probes())
        assert listing(source_for("gpu1", "run"))[1]
        assert gate.log.count("Accepted publickey") == 1
    finally:
        subprocess.run(["ssh", "-O", "exit", "gate"], capture_output=True)
