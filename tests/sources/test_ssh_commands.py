"""tsmon itself on `host:path`, against a real OpenSSH server."""

import contextlib
import json
import shutil
import subprocess

import pytest

from tests.support.cli import TSMON, wait_for
from tests.support.files import history, restore_real, write_checkpoint
from tests.support.sshd import free_port, needs_sshd, public, serving
from tests.support.weights import with_weights
from tsmon.collect.monitor import Monitor, read_once

pytestmark = needs_sshd


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "ssh") as server:
        yield server


def tsmon(*words, cwd=None):
    return subprocess.run(
        [*TSMON, *map(str, words)],
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=120,
        start_new_session=True,
    )


@pytest.mark.parametrize("command", ["ls --json", "export"])
def test_the_real_runs_read_the_same_as_locally(server, command):
    server.add_host("gpu1")
    runs = restore_real(server.home("gpu1") / "runs")
    local, remote = tsmon(*command.split(), runs), tsmon(*command.split(), "gpu1:runs")
    assert (remote.returncode, remote.stderr) == (local.returncode, local.stderr) == (0, "")
    assert remote.stdout.replace("gpu1:/", "/") == local.stdout
    if "--json" in command:
        listed = json.loads(remote.stdout)["runs"]
        assert len(listed) > 20
        assert all(run["path"].startswith("gpu1:/") and run["source"].startswith("gpu1:/") for run in listed)


def test_two_hosts_are_compared_and_the_best_checkpoint_can_be_copied(server):
    for host, scale in (("gpu1", 2.0), ("gpu2", 1.0)):
        server.add_host(host)
        write_checkpoint(server.home(host) / "runs" / "a", 100, history(100, scale=scale))
        with_weights(server.home(host))
    ranking = json.loads(tsmon("compare", "--json", "gpu1:runs", "gpu2:~/runs").stdout)["ranking"]
    assert [run["path"] for run in ranking] == [f"{h}:{server.home(h)}/runs/a" for h in ("gpu2", "gpu1")]
    best = tsmon("best", "gpu1:runs", "gpu2:").stdout.strip()
    assert best == f"gpu2:{server.home('gpu2')}/runs/a/checkpoint-100"


def test_two_hosts_in_one_pane(server, tty):
    for host, scale in (("gpu1", 2.0), ("gpu2", 1.0)):
        server.add_host(host)
        write_checkpoint(server.home(host) / "runs" / "a", 100, history(100, scale=scale))
    session = tty("gpu1:runs", "gpu2:runs", size=(160, 40))
    session.shows("2 runs").send("c")
    session.shows("gpu2:runs/a leads").send("q")
    assert session.wait() == 0
    wait_for(lambda: not server.probes())


def test_each_failure_is_one_line_and_the_other_hosts_are_listed(server):
    server.add_host("gpu1")
    server.add_host("wrong", Port=free_port())
    server.add_host("locked", IdentityFile=server.new_key("other"))
    write_checkpoint(server.home("gpu1") / "runs" / "alpha", 100)
    result = tsmon("ls", "wrong:runs", "locked:runs", "gpu1:absent", "gpu1:runs")
    assert result.returncode == 2
    assert "alpha" in result.stdout
    wrong, locked, absent = result.stderr.splitlines()
    assert "wrong: connect to host 127.0.0.1" in wrong
    assert "locked: login refused" in locked
    assert "gpu1:absent: no such file" in absent


def test_a_run_is_followed_through_a_killed_connection_with_nothing_lost(server):
    relay = server.add_host("gpu1")
    directory = server.home("gpu1") / "run"
    write_checkpoint(directory, 100)

    def run_when(condition):
        return wait_for(lambda: [run for run in monitor.snapshot().runs if condition(run)])[0]

    with contextlib.closing(Monitor(["gpu1:run"], poll=0.05)) as monitor:
        monitor.connect()
        monitor.start()
        run_when(lambda run: run.step == 100)
        relay.cut()
        kept = run_when(lambda run: not run.reachable)
        assert (kept.state, len(kept.metrics["loss"].steps)) == ("running", 10)
        assert "gpu1: disconnected" in monitor.snapshot().notices[0].message
        write_checkpoint(directory, 200)
        write_checkpoint(directory, 300)
        shutil.rmtree(directory / "checkpoint-100")
        relay.restore()
        back = run_when(lambda run: run.reachable and run.step == 300)
        assert monitor.snapshot().notices == ()
    (local,) = read_once([str(directory)]).runs
    for name, series in local.metrics.items():
        assert list(back.metrics[name].values) == list(series.values)
    assert back.findings == local.findings == ()


def test_questions_come_one_host_at_a_time(server, tty):
    key = server.new_key("locked_key", passphrase="open sesame")
    server.authorized_keys.write_text(public(key) + public(server.key))
    server.add_host("easy")
    for host in ("new1", "new2"):
        server.add_host(host, HostKeyAlias=host, IdentityFile=key)
    for host in ("easy", "new1", "new2"):
        write_checkpoint(server.home(host) / f"run-on-{host}", 100)
    terminal = tty("ls", "new1:", "easy:", "new2:", size=(160, 40))
    for _ in range(2):
        terminal.expect("(yes/no/[fingerprint])? ")
        assert terminal.read(quiet=0.3) == b"" and terminal.output.endswith(b"? ")
        terminal.send("yes\n")
        terminal.expect("Enter passphrase")
        terminal.expect("': ", "open sesame\n")
    assert terminal.wait() == 0
    assert all(f"run-on-{host}" in terminal.text for host in ("easy", "new1", "new2"))
    assert "sesame" not in terminal.text
    assert "debug1" not in terminal.text


def test_a_host_key_that_is_turned_down_is_not_kept(server, tty):
    server.add_host("new", HostKeyAlias="new")
    known = server.known_hosts.read_text()
    terminal = tty("ls", "new:", size=(160, 40))
    terminal.expect("(yes/no/[fingerprint])? ", "no\n")
    terminal.expect("new: the host key is not known")
    assert terminal.wait() == 2
    assert server.known_hosts.read_text() == known


def test_a_password_is_asked_for(tmp_path, tty):
    """Only the question and a wrong answer: a right one would need an account on this machine."""
    with serving(tmp_path / "ssh", "PasswordAuthentication yes") as server:
        server.add_host("gpu1", User="nobody-at-all", NumberOfPasswordPrompts=1)
        terminal = tty("ls", "gpu1:", size=(160, 40))
        terminal.expect("password: ", "wrong\n")
        assert terminal.wait() == 2
    _, failure = terminal.text.strip().splitlines()
    assert "gpu1: login refused for nobody-at-all@127.0.0.1" in failure


def test_the_question_comes_before_the_screen_and_never_over_it(server, tty):
    key = server.new_key("locked_key", passphrase="open sesame")
    server.authorized_keys.write_text(public(key))
    relay = server.add_host("gpu1", IdentityFile=key)
    write_checkpoint(server.home("gpu1") / "alpha", 100)
    session = tty("gpu1:", size=(160, 40))
    session.until(lambda: b"': " in session.output.partition(b"Enter passphrase")[2])
    session.send("open sesame\n")
    session.until(lambda: b"\x1b[?1049h" in session.output.partition(b"Enter passphrase")[2])
    session.shows("alpha")
    relay.cut()
    relay.restore()
    session.shows("restart tsmon to log in again").send("q")
    assert session.wait() == 0
    assert session.output.count(b"Enter passphrase") == 1
