from contextlib import closing

from tests.support.cli import wait_for
from tests.support.sshd import needs_sshd, serving
from tests.support.trackers import RUN_ID, TRACKIO_TABLES, database, logged, trackio_log, wandb_file
from tsmon.collect.monitor import Monitor

pytestmark = needs_sshd


def test_the_trackers_are_followed_over_ssh(tmp_path):
    with serving(tmp_path / "ssh") as server:
        server.add_host("gpu1")
        top = server.home("gpu1") / "runs"
        (top / "wandb/run-1-x").mkdir(parents=True)
        (top / "wandb/run-1-x/run-x.wandb").write_bytes(wandb_file(*logged({"loss": 1, "iter": 7})))
        (top / RUN_ID / "metrics").mkdir(parents=True)
        (top / RUN_ID / "metrics/loss").write_text("1700000000000 0.5 9\n")
        with (
            closing(database(top / "tiny.db", TRACKIO_TABLES, "wal")) as connection,
            closing(Monitor(["gpu1:runs"])) as monitor,
        ):
            monitor.start()
            for step in (1, 2):
                trackio_log(connection, "a", step, {"loss": 1})
                wanted = {("trackio", step), ("wandb", 7), ("mlflow", 9)}
                wait_for(
                    lambda: {(run.framework.name, run.step) for run in monitor.snapshot().runs} == wanted,  # noqa: B023
                    monitor.snapshot,
                )
