"""A real Slurm of one node on loopback. Each has its own ports and key, so several can run at once."""

import contextlib
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import wait_for
from tests.support.sshd import free_port

_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin"
_PROGRAMS = {name: shutil.which(name, path=_PATH) for name in ("munged", "slurmctld", "slurmd", "sbatch")}

needs_slurm = pytest.mark.servers(
    available=all(_PROGRAMS.values()),
    reason="needs Slurm: Debian's munge, slurmctld, slurmd and slurm-client",
)


class Cluster:
    def __init__(self, directory):
        self.configuration = directory / "slurm.conf"
        self.node = socket.gethostname().partition(".")[0]
        self._directory = directory
        self._daemons = {}

    def start(self):
        here, user = self._directory, pwd.getpwuid(os.getuid()).pw_name
        (here / "key").write_bytes(os.urandom(64))
        (here / "key").chmod(0o600)
        settings = {
            "ClusterName": "tsmon",
            "SlurmctldHost": f"{self.node}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": user,
            "SlurmdUser": user,
            "AuthInfo": f"socket={here}/socket,cred_expire=5",  # a requeued job waits for as long
            "StateSaveLocation": here,
            "SlurmdSpoolDir": here,
            "SlurmctldPidFile": here / "slurmctld.pid",
            "SlurmdPidFile": here / "slurmd.pid",
            "ProctrackType": "proctrack/pgid",
            "MailProg": shutil.which("true"),
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "MessageTimeout": 2,
            "KillWait": 1,
            "NodeName": f"{self.node} NodeAddr=127.0.0.1 CPUs=8",
            "PartitionName": "all Nodes=ALL Default=YES",
        }
        self.configuration.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        files = (f"--{name}-file={here}/{name}" for name in ("key", "pid", "seed"))
        self._spawn("munged", "--foreground", "--force", f"--socket={here}/socket", *files)
        wait_for((here / "socket").exists)
        self._spawn("slurmctld", "-D")
        self._spawn("slurmd", "-D")
        wait_for(lambda: self.run("sinfo", "-h", "-o", "%T", check=False) == "idle")

    @property
    def controller(self):
        return self._daemons["slurmctld"]

    def run(self, *command, cwd=None, check=True):
        options = {"env": self._environment(), "capture_output": True, "text": True}
        return subprocess.run(command, cwd=cwd, check=check, **options).stdout.strip()

    def submit(self, directory, line, *options):
        """Returns the job's id."""
        return self.run("sbatch", "--parsable", *options, "--wrap", line, cwd=directory)

    def cancel_all(self):
        """By a signal where it can, as Slurm takes seconds over cancelling a running job."""

        def is_empty():
            self.run("scancel", "--partition=all", "--state=PENDING")
            self.run("scancel", "--partition=all", "--state=RUNNING", "--full", "--signal=TERM", check=False)
            return not self.run("squeue", "-h")

        wait_for(is_empty)

    def stop(self):
        for daemon in self._daemons.values():
            daemon.kill()
            daemon.wait()

    def _environment(self):
        return {**os.environ, "SLURM_CONF": str(self.configuration)}

    def _spawn(self, name, *arguments):
        with (self._directory / f"{name}.log").open("w") as log:
            self._daemons[name] = subprocess.Popen(
                [_PROGRAMS[name], *arguments],
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


@contextlib.contextmanager
def running_cluster():
    # Not under pytest's directory: the path of a Unix socket must be short.
    with tempfile.TemporaryDirectory(prefix="slurm", ignore_cleanup_errors=True) as directory:
        cluster = Cluster(Path(directory))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
