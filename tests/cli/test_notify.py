"""`watch --notify`, against servers on the loopback only. URLs of public services are only parsed."""

import json
import os
import socketserver
import sys
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cli import TSMON, wait_for
from tests.support.files import write_checkpoint
from tsmon.analysis.changes.events import Event
from tsmon.cli.notify import Notifier, Pace, message
from tsmon.sources.ssh.command import invocation

pytest.importorskip("apprise")

SECRET = "hunter2hunter2"
QUICK = Pace(quiet=0.05, rest=0.0, retry=0.01, closing=30.0)


class Http(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.may_answer.wait()
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.received += [body] * (status == 200)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps({"error": self.path}).encode())

    def log_message(self, *_):
        pass


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 here\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(message_from_bytes(data, policy=policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@pytest.fixture
def server(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), getattr(request, "param", Http)) as server:
        server.received, server.statuses, server.may_answer = [], [], threading.Event()
        server.may_answer.set()
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"json://{server.address}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def event(name, run="a", kind=None, severity=None, text="it happened"):
    return Event(name, run, f"/runs/{run}", "running", 5, kind, severity, message=text)


def death(run="a", text="failed at step 5"):
    return event("stale", run, "died", "error", text)


def send(urls, *events, pace=QUICK):
    notifier = Notifier(urls, pace)
    notifier.offer(events)
    notifier.close()


def test_only_what_needs_a_person_is_sent_and_a_hang_once(server):
    routine = [event(name) for name in ("started", "resumed", "checkpoint", "best")]
    routine.append(event("finding", "a", "overfit", "warning"))
    send([server.url], *routine)
    assert server.received == []
    hang = [event("finding", "b", "hung", "warning"), event("stale", "b")]
    send(
        [server.url],
        *routine,
        event("finished"),
        *hang,
        event("finding", "c", "nonfinite", "error"),
        death("d"),
    )
    (sent,) = server.received
    assert sent["title"].endswith(": 1 run failed, 1 run hung, 1 run with an error, 1 run finished")
    assert [line[0] for line in sent["message"].splitlines()] == list("dbca")


def test_a_sweep_that_fails_at_once_makes_one_message(server):
    notifier = Notifier([server.url], QUICK._replace(quiet=0.5))
    for number in range(50):
        notifier.offer([death(f"lr-{number}")])
    wait_for(lambda: server.received)
    notifier.close()
    (sent,) = server.received
    assert sent["title"].endswith("50 runs failed") and sent["message"].endswith("\nand 40 more")


def test_a_failed_send_is_retried_and_reported_without_its_url(server, capfd):
    server.statuses = [500, 403]
    send([server.url], death())
    err = capfd.readouterr().err
    assert len(server.received) == 1
    assert "HTTP status 500" in err and "HTTP status 403" in err and "after all" in err and SECRET not in err


def test_a_server_that_hangs_delays_nothing_for_long(server, capfd):
    server.may_answer.clear()
    send([server.url], death(), pace=QUICK._replace(closing=0.1))
    assert "gave up sending 1 event to the --notify URL (JSON)" in capfd.readouterr().err


def test_ntfy_gets_plain_text_that_calls_nobody(server):
    send([f"ntfy://{server.address}/topic?mode=private"], death("@everyone", "\x1b[31m **x**"))
    (sent,) = server.received
    assert (sent["topic"], sent["message"]) == ("topic", "@\u200beveryone: \\x1b[31m **x**")
    assert not sent.get("markdown")


@pytest.mark.parametrize("server", [Smtp], indirect=True)
def test_an_email_holds_no_markup_from_a_file(server):
    url = f"mailto://{server.address}?smtp=127.0.0.1&mode=insecure&from=a@example.test&to=b@example.test"
    send([url], death("<b>a</b>"))
    (sent,) = server.received
    assert sent.get_content_type() == "text/plain" and "<b>a</b>" in sent.get_content()


def test_text_cannot_leave_its_fence_or_outgrow_a_message():
    _, body = message([death("``` [a](b)", "x" * 9000)] * 9, fenced=True)
    assert body.count("`") == 6 and body.endswith("and 5 more\n```") and len(body) < 1900


def test_the_urls_of_the_manual_are_understood():
    token = "T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
    urls = [f"slack://{token}", "tgram://123456789:abcdefg/12", f"discord://{'1' * 24}/{'t' * 64}"]
    send(urls)  # no event, so nothing is sent


@pytest.mark.parametrize(
    "words",
    [
        ["watch", "--notify", f"nothing://{SECRET}"],
        ["watch", "--notify", SECRET],
        ["watch", f"--notfy=json://127.0.0.1/{SECRET}"],
        ["watch", "--notfy", f"json://127.0.0.1/{SECRET}"],
        ["watch", "--notify", "json://127.0.0.1/a", f"json://127.0.0.1/{SECRET}"],
        ["watch", "--on", f"json://127.0.0.1/{SECRET}", "true"],
        ["watch", "--poll", f"json://127.0.0.1/{SECRET}"],
        ["ls", "--notify", f"json://127.0.0.1/{SECRET}"],
        ["demo", "--notify", SECRET],
        [f"--notify={SECRET}"],
    ],
)
def test_no_usage_error_shows_a_url(tsmon, words):
    result = tsmon(*words)
    assert result.code == 2 and result.err and SECRET not in result.out + result.err


def test_without_apprise_it_says_how_to_install_it(tsmon, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    monkeypatch.setenv("TSMON_NOTIFY", "json://127.0.0.1")
    result = tsmon("watch")
    assert result.code == 2 and "-m pip install 'apprise" in result.err and "watching" not in result.err


def test_ssh_does_not_get_the_variable(tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text(f"#!/bin/sh\nenv > {tmp_path}/seen\n")
    (tmp_path / "ssh").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("TSMON_NOTIFY", SECRET)
    for prompt in (True, False):
        assert "TSMON_NOTIFY" not in invocation("127.0.0.1", prompt, 5).environment
    assert SECRET not in (tmp_path / "seen").read_text()


def test_until_done_sends_the_end_before_it_exits_and_hooks_see_no_url(background, server, tmp_path):
    write_checkpoint(tmp_path / "out", 50, max_steps=100)
    watch = background(
        *TSMON, "watch", "out", "--until-done", "--on", "finished", "env", TSMON_NOTIFY=server.url
    )
    watch.says("1 running")
    write_checkpoint(tmp_path / "out", 100, max_steps=100)
    assert watch.wait() == 0
    assert [sent["message"] for sent in server.received] == ["out: finished at step 100 of 100"]
    assert "TSMON_RUN=out" in watch.err and SECRET not in watch.out + watch.err
