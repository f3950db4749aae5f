"""Notes, tags and hiding by key, through the real store."""

import json
import os

from tests.support.cli import run_tsmon
from tests.support.files import history, write_checkpoint, write_state
from tests.support.screen import key_event, live
from tsmon.ui.terminal.input import deliver


async def press(screen, *keys):
    for key in keys:
        await deliver(screen.app, key_event(key))


async def test_notes_tags_and_a_hidden_folder_outlast_the_monitor_and_show_in_ls(tmp_path):
    for name in ("junk/a", "junk/b", "keep", "other"):
        write_state(tmp_path / name, history(1000), mtime=1e9)
    async with live(tmp_path, size=(120, 30)) as screen:
        await screen.until(lambda: "4 runs" in screen.text and "loading" not in screen.text)
        await press(screen, "t", "g", "H")
        await screen.shows("2 runs", "2 hidden", "hid junk/")
        await press(screen, "n", *"too [/x] slow", "tab", *"#base, v2", "enter")
        await screen.shows("#base #v2 too [/x] slow")
        await press(screen, "n", "tab", "ctrl+w", "enter")
        await screen.shows("#base too [/x] slow")

    runs = json.loads(run_tsmon("ls", tmp_path, "--json").stdout)["runs"]
    assert [(run["name"], run["tags"], run["note"]) for run in runs] == [
        ("keep", ["base"], "too [/x] slow"),
        ("other", [], ""),
    ]
    async with live(tmp_path, size=(120, 30)) as screen:
        await screen.shows("2 hidden", "#base")
        await press(screen, "/", *"hidden", "enter", "H", "escape")
        await screen.shows("3 runs", "1 hidden")


async def test_a_note_from_the_command_line_reaches_a_running_monitor(tmp_path):
    write_state(tmp_path / "run", history(1000))
    async with live(tmp_path) as screen:
        await screen.shows("1 run")
        assert run_tsmon("note", tmp_path / "run", "from a shell").returncode == 0
        await screen.shows("from a shell")


async def test_the_details_give_sizes_and_what_could_go(tmp_path):
    for step in (100, 500, 1000):
        folder = write_checkpoint(tmp_path / "run", step, mtime=1e9 + step).parent
        (folder / "model.safetensors").write_bytes(b"w" * (1 << 20))
        (folder / "optimizer.pt").write_bytes(b"o" * (2 << 20))
        for path in (*folder.iterdir(), folder):
            os.utime(path, (1e9 + step,) * 2)
    async with live(tmp_path, size=(160, 40)) as screen:
        await screen.shows("1000/1000")
        await press(screen, "enter")
        await screen.shows("weights 3.0 MiB, optimiser 6.0 MiB", "1.0 MiB    2.0 MiB", "up to 6.")
        await press(screen, "n", *"keep", "enter")
        await screen.until(lambda: "could go" not in screen.text)


async def test_hiding_a_filtered_folder_hides_only_the_runs_that_it_shows(tmp_path):
    for name in ("a/bad-1", "a/bad-2", "a/good", "b/bad-3"):
        write_state(tmp_path / name, history(1000), mtime=1e9)
    async with live(tmp_path) as screen:
        await screen.until(lambda: "4 runs" in screen.text and "loading" not in screen.text)
        await press(screen, "t", "/", *"bad", "enter", "g", "H")
        await screen.shows("2 hidden", "hid 2 runs")
        await press(screen, "t")
        await screen.shows("1 of 2 runs", "── loss")
