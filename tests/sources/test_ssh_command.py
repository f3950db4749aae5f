"""What is given to ssh, and what its words are taken to mean. No server is needed."""

import pytest

from tests.support.ssh_sources import failure
from tests.support.ssh_sources import source_for as source_for
from tests.support.sshd import write_script
from tsmon.sources.ssh.command import likely_cause, request_in

ADVICE = [
    "** WARNING: connection is not using a post-quantum key exchange algorithm.",
    '** This session may be vulnerable to "store now, decrypt later" attacks.',
    "** The server may need to be upgraded. See https://openssh.com/pq.html",
]


@pytest.mark.parametrize(
    "host", ["-V", "-oProxyCommand=true", "me@-V", "-l@gpu1", "a b", "a'b", "$(true)", "`true`@a", "a\n", ""]
)
def test_an_odd_host_never_reaches_ssh(source_for, tmp_path, monkeypatch, host):
    write_script(tmp_path / "ssh", f": > {tmp_path}/ran")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert failure(source_for(host)).endswith(": not a valid [user@]host")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("host", "given"), [("me@[::1]", "me@::1"), ("me@lab.org@gpu_1.lab", "me@lab.org@gpu_1.lab")]
)
def test_hosts_as_scp_spells_them(source_for, tmp_path, monkeypatch, host, given):
    write_script(tmp_path / "ssh", 'while [ "$1" != -- ]; do shift; done; echo "got $2" >&2; exit 255')
    monkeypatch.setenv("PATH", str(tmp_path))
    assert failure(source_for(host)) == f"{host}: got {given}"


def test_no_ssh(source_for, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert failure(source_for("gpu1")) == "gpu1: there is no `ssh` on PATH; install an OpenSSH client"


def test_opensshs_advice_is_neither_a_request_nor_the_cause_of_a_failure():
    login = "** To log in, visit https://login.invalid/a1"
    assert [request_in(line) for line in [*ADVICE, login]] == ["", "", "", login]
    assert likely_cause(["Connection reset by peer", *ADVICE]) == "Connection reset by peer"
