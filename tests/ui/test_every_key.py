"""Every key, in every screen and dialog. `Screen` checks each frame, and raises what the app raised."""

import random
from dataclasses import replace

import pytest
from textual.widgets import Input

from tests.support.files import write_checkpoint
from tests.support.reading import until, write_samples
from tests.support.screen import Screen, key_event, snapshot_of
from tsmon.model.snapshot import Snapshot
from tsmon.ui import keys
from tsmon.ui.terminal.input import deliver

ACTIONS = [*keys.ACTIONS.values(), *keys.actions_of(keys.OUTPUT_KEYS), *keys.actions_of(keys.SAMPLES_KEYS)]
KEYS = sorted({action.keys.split(",")[0] for action in ACTIONS if action.name != "quit"})
# In a text field all letters do the same.
FIELD_KEYS = [key for key in KEYS if len(key) > 1] + ["e", "[", "backspace", "ctrl+w", "ctrl+end", "ctrl+p"]
# These open a view or a dialog. They are pressed where what they open can differ.
OPENING = {*"cwtmfLv?:n"}
# The keys that lead from the overview to each place.
PLACES = {
    "overview": [],
    "metric list": ["tab"],
    "comparison": ["c"],
    "parameters": ["c", "tab"],
    "sweep": ["w"],
    "tree": ["t"],
    "grid": ["m"],
    "details": ["enter"],
    "chart": ["f"],
    "output": ["L"],
    "output's start": ["L", "g"],
    "output's search": ["L", "/"],
    "output's help": ["L", "?"],
    "samples": ["v"],
    "one sample": ["v", "enter"],
    "help": ["?"],
    "note": ["n"],
    "filter": ["/"],
    "filter without a match": ["/", *"zz", "enter"],
    "palette": [":"],
    "palette without a match": [":", *"zz"],
}
CASES = [
    *(("full", (80, 24), place) for place in PLACES),
    *(("bare", (40, 10), place) for place, path in PLACES.items() if len(path) < 2 and path != ["?"]),
    *(("full", (4, 2), place) for place in ("overview", "output's start", "one sample", "note", "palette")),
    *(("none", (80, 24), place) for place in ("overview", "comparison", "tree", "filter", "palette")),
]


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    root = tmp_path_factory.mktemp("keys")
    for seed, name in enumerate(("full/a", "full/b")):
        write_checkpoint(root / name, 50, trial_params={"rate": seed})
        write_samples(root / name, 1, completion=["word " * 300, ""], score=[1.0, 0.0])
    write_checkpoint(root / "bare", 0, [])
    (root / "long.txt").write_text("".join(f"line {number} " * 9 + "\n" for number in range(90)))
    (root / "empty.txt").touch()

    def with_log(folder, log):
        runs = snapshot_of(root / folder).runs
        return Snapshot(tuple(replace(run, console_log=str(root / log)) for run in runs))

    return {"full": with_log("full", "long.txt"), "bare": with_log("bare", "empty.txt"), "none": Snapshot()}


def position(screen):
    return screen.app.screen, screen.app.focused, screen.choices.views, screen.choices.focus


def go_to(screen, start, path):
    """Back to the overview with its first choices, and from there along the path."""

    async def go():
        for _ in range(4):
            if screen.app.screen.is_modal:
                await deliver(screen.app, key_event("escape"))
        screen.app.state.update(choices=start)
        for key in path[:1]:
            await deliver(screen.app, key_event(key))

    until(screen.do(go), lambda: "eading…" not in screen.text)
    return position(screen.type(*path[1:]) if path[1:] else screen)


@pytest.mark.parametrize(("runs", "size", "place"), CASES, ids=str)
def test_every_key_in_every_place(snapshots, runs, size, place):
    screen = Screen(snapshots[runs], size)
    start = screen.choices
    here = go_to(screen, start, PLACES[place])
    pressed = FIELD_KEYS if isinstance(screen.app.focused, Input) else KEYS
    if not screen.app.screen.is_modal and place != "overview":
        is_view = runs == "full" and len(PLACES[place]) == 1
        kept = OPENING if is_view and place in ("comparison", "tree") else {*"cwtmf"} if is_view else set()
        pressed = [key for key in pressed if key not in OPENING - kept]
    for key in random.Random(f"{place} {runs} {size}").sample(pressed, len(pressed)):
        if not screen.press(key).app.is_running:
            assert (place, key) == ("palette", "enter")  # on Quit
            screen = Screen(snapshots[runs], size)
        if position(screen) != here:
            here = go_to(screen, start, PLACES[place])


def test_keys_that_arrive_before_the_next_frame(snapshots):
    """As over a slow link: a key can reach a screen that is not yet laid out, or has read nothing."""
    chance = random.Random(0)
    screen = Screen(snapshots["full"], (40, 10))
    start = screen.choices
    for path in PLACES.values():
        go_to(screen, start, [])
        screen.receive(snapshots[chance.choice(["full", "full", "bare", "none"])])
        assert screen.type(*path, *chance.choices(KEYS, k=6)).app.is_running
