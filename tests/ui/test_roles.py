"""Another trainer's metrics on the screen: their groups, and their roles."""

import json

from tests.support.cli import run_tsmon
from tests.support.logs import event
from tests.support.screen import Screen, key_event, live, snapshot_of
from tsmon.ui.terminal.input import deliver


def write_events(folder, tags):
    records = (event(step, tag, 1 / step) for step in range(1, 5) for tag in tags)
    (folder / "events.out.tfevents.1700000000.node").write_bytes(b"".join(records))


def test_braces_move_by_group(tmp_path):
    write_events(tmp_path, ["loss", *(f"{group}/{n}/acc" for n in range(12) for group in ("val", "probe"))])
    screen = Screen(snapshot_of(tmp_path))
    visited = [screen.press(key).selection.metric for key in "}]}}{"]
    assert visited == ["val/0/acc", "val/1/acc", "probe/0/acc", "loss", "probe/0/acc"]


async def test_a_role_from_the_palette_is_remembered_for_every_command(tmp_path):
    write_events(tmp_path, ["objective"])
    async with live(tmp_path) as screen:
        await screen.shows("no one metric is its loss")
        for keys, words in ((":", "an action"), ("role validation", "objective is the validation loss")):
            for key in keys:
                await deliver(screen.app, key_event("space" if key == " " else key))
            await screen.shows(words)
        await screen.until(lambda: "reward of" not in screen.text)
        await deliver(screen.app, key_event("enter"))
        await screen.until(lambda: screen.selection.run.roles.val_loss == "objective")
    (run,) = json.loads(run_tsmon("ls", tmp_path, "--json").stdout)["runs"]
    assert (run["roles"]["val_loss"], run["best"]["metric"]) == ("objective", "objective")
