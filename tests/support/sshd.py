"""A real OpenSSH server on loopback, and an `ssh` for PATH that knows only it. All keys are throwaway."""

import contextlib
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.cli import wait_for
from tests.support.relay import Relay

SSH = shutil.which("ssh")
SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
PYTHON_38 = shutil.which("python3.8", path=":".join(map(str, Path.home().glob(".pyenv/versions/3.8*/bin"))))
SERVER_PYTHON = PYTHON_38 or os.path.realpath(sys.executable)

try:
    _CAN_LOG_IN = not pwd.getpwuid(os.getuid()).pw_shell.endswith(("nologin", "false"))
except KeyError:  # a container's bare user id
    _CAN_LOG_IN = False

needs_sshd = pytest.mark.servers(
    available=bool(SSH and SSHD and _CAN_LOG_IN),
    reason="needs OpenSSH's server and client, and a user with a login shell",
)


class Server:
    """Hosts come from `add_host`; each has its own relay, home directory and start-up file."""

    def __init__(self, directory, settings=""):
        self.directory = directory
        self.bin = directory / "bin"
        self.bin.mkdir(parents=True)
        self.known_hosts = directory / "known_hosts"
        self.key = self.new_key("key")
        self.host_key = self.new_key("host_key")
        self.known_hosts.write_text(f"trusted {public(self.host_key)}")
        self.authorized_keys = directory / "authorized_keys"
        self.authorized_keys.write_text(public(self.key))
        self._config = directory / "ssh_config"
        self._config.touch()
        self._relays = []
        write_script(self.bin / "ssh", f'exec {SSH} -F {shlex.quote(str(self._config))} "$@"')
        self._start(settings)

    @property
    def path(self):
        """The PATH under which `ssh` is ours."""
        return f"{self.bin}:{os.environ['PATH']}"

    @property
    def log(self):
        return (self.directory / "sshd.log").read_text()

    def configuration(self, host):
        """What our `ssh` makes of the name, without connecting."""
        listing = subprocess.check_output([self.bin / "ssh", "-G", host], stdin=subprocess.DEVNULL, text=True)
        return dict(line.partition(" ")[::2] for line in listing.splitlines())

    def new_key(self, name, passphrase=""):
        path = self.directory / name
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
        return path

    def home(self, host):
        return self.directory / "hosts" / host / "home"

    def add_host(self, name, *, round_trip=0.0, shell="/bin/sh", startup="", python=SERVER_PYTHON, **options):
        """Returns the relay through which the host is reached. `options` go into the ssh config."""
        relay = Relay(self.port, round_trip)
        self._relays.append(relay)
        self.home(name).mkdir(parents=True)
        programs = self.home(name).with_name("bin")
        programs.mkdir()
        (programs / "python3").symlink_to(python)
        write_script(
            self.home(name).with_name("login"),
            f"export HOME={self.home(name)} PATH={programs}:/usr/bin:/bin\n"
            f'cd\n{startup}\nexec {shell} -c "$SSH_ORIGINAL_COMMAND"',
        )
        defaults = {
            "HostName": "127.0.0.1",
            "Port": relay.port,
            "User": pwd.getpwuid(os.getuid()).pw_name,
            "IdentityFile": self.key,
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "HostKeyAlias": "trusted",
            "UserKnownHostsFile": self.known_hosts,
            "GlobalKnownHostsFile": "/dev/null",
            "KexAlgorithms": "curve25519-sha256",  # the default costs a tenth of a second a login
            "SetEnv": f"TEST_HOST={name}",
        }
        with self._config.open("a") as config:
            config.write(f"Host {name}\n")
            config.writelines(f"  {key} {value}\n" for key, value in (defaults | options).items())
        return relay

    def probes(self):
        found = []
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.cmdline()[-3:] == ["tsmon", "is", "ready"]:
                    found.append(process)
        return found

    def close(self):
        sessions = psutil.Process(self._process.pid).children(recursive=True)
        for relay in self._relays:
            relay.close()
        for process in sessions:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._process.terminate()
        self._process.wait()

    def _start(self, settings):
        if os.geteuid() == 0 and sys.platform == "linux":
            os.makedirs("/run/sshd", exist_ok=True)  # root's sshd needs it, and only its service makes it
        config, log = self.directory / "sshd_config", self.directory / "sshd.log"
        for _ in range(5):  # someone else may take the port first
            self.port = free_port()
            config.write_text(
                f"{settings}\nListenAddress 127.0.0.1:{self.port}\nHostKey {self.host_key}\nPidFile none\n"
                f"AuthorizedKeysFile {self.authorized_keys}\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
                "PasswordAuthentication no\nKbdInteractiveAuthentication no\nAcceptEnv TEST_HOST\n"
                f"SetEnv HOME={self.directory}\nForceCommand exec {self.directory}/hosts/$TEST_HOST/login\n"
            )
            log.write_text("")
            self._process = subprocess.Popen([SSHD, "-D", "-f", config, "-E", log], stdin=subprocess.DEVNULL)
            wait_for(lambda: "Server listening" in log.read_text() or self._process.poll() is not None)
            if self._process.poll() is None:
                return
        raise RuntimeError(f"sshd did not start: {log.read_text()}")


@contextlib.contextmanager
def serving(directory, settings=""):
    """A server, with its `ssh` first on PATH."""
    with contextlib.closing(Server(directory, settings)) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", server.path)
        patch.delenv("SSH_ASKPASS_REQUIRE", raising=False)
        yield server


def public(key):
    return key.with_suffix(".pub").read_text()


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
