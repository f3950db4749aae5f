"""The app under Textual's pilot, with the real watcher on real files."""

import shutil
from dataclasses import replace

from tests.support.files import history, state_text, write_checkpoint
from tests.support.screen import Screen, has_braille, live, wheel_event
from tests.support.watching import gone_nan
from tsmon.ui.terminal.input import deliver


async def test_it_waits_for_a_path_then_follows_each_checkpoint(tmp_path):
    async with live(tmp_path / "out") as screen:
        await screen.shows("No runs yet")  # the hint below it depends on what else trains on this machine
        write_checkpoint(tmp_path / "out" / "first", 100)
        await screen.shows("first", "100/1000", "running")
        assert has_braille(screen.text)
        write_checkpoint(tmp_path / "out" / "first", 200)
        await screen.shows("200/1000")
        shutil.rmtree(tmp_path / "out" / "first")
        await screen.shows("No runs yet")


async def test_space_j_space_c_compares_two_runs_and_keeps_up_with_them(tmp_path):
    for name, scale in (("a", 1.0), ("b", 0.5), ("c", 0.1)):
        write_checkpoint(tmp_path / name, 100, history(100, scale=scale))
    async with live(tmp_path) as screen:
        await screen.until(lambda: "3 runs" in screen.text and "loading" not in screen.text)
        await screen.pilot.press("space", "j", "space", "c")
        await screen.shows("b leads on eval_loss at step 100")
        for name, scale in (("a", 1.0), ("b", 0.5)):
            write_checkpoint(tmp_path / name, 200, history(200, scale=scale))
        await screen.shows("b leads on eval_loss at step 200")


async def test_the_selection_stays_on_its_run_when_rows_move(tmp_path):
    write_checkpoint(tmp_path / "m", 100)
    async with live(tmp_path) as screen:
        await screen.until(lambda: "─ m ·" in screen.text and "loading" not in screen.text)
        write_checkpoint(tmp_path / "a", 100)
        await screen.shows("2 runs")
        assert ">  m " in screen.text and "─ m ·" in screen.text


async def test_a_half_written_save_keeps_the_last_good_data(tmp_path):
    write_checkpoint(tmp_path / "run", 100)
    async with live(tmp_path) as screen:
        await screen.shows("100/1000")
        newest = tmp_path / "run" / "checkpoint-200"
        newest.mkdir()
        (newest / "config.json").write_text("{}")
        whole = state_text(history(200))
        (newest / "trainer_state.json").write_text(whole[: whole.rindex('"grad_norm":') + 12])
        await screen.shows("checkpoint-200", "100/1000")
        assert has_braille(screen.text)
        (newest / "trainer_state.json").write_text(whole)
        await screen.until(lambda: "200/1000" in screen.text and "cut off" not in screen.text)


async def test_a_new_error_rings_once_and_an_old_one_never(tmp_path):
    write_checkpoint(tmp_path / "old", 200, gone_nan(200))
    write_checkpoint(tmp_path / "young", 100)
    async with live(tmp_path) as screen:
        await screen.until(lambda: "2 runs" in screen.text and "loading" not in screen.text)
        assert screen.bells == 0
        write_checkpoint(tmp_path / "young", 200, gone_nan(200))
        await screen.shows("✗ young:")
        await screen.pilot.press("j")
        write_checkpoint(tmp_path / "young", 300, gone_nan(300))
        await screen.shows("300/1000")
        assert screen.bells == 1 and "✗ young:" not in screen.text


async def test_a_quiet_run_turns_stale_by_itself(tmp_path):
    write_checkpoint(tmp_path / "run", 100)
    async with live(tmp_path, stale_after=1) as screen:
        await screen.shows("no update for", "1 stale")


async def test_clicks_and_the_wheel(sweep_directory):
    async with live(sweep_directory, size=(120, 30)) as screen:
        await screen.until(lambda: "4 runs" in screen.text and "loading" not in screen.text)
        pilot = screen.pilot
        await pilot.click(offset=screen.place_of("lr-1e-3"))
        await screen.shows("─ lr-1e-3")
        await pilot.click(offset=(1, screen.place_of("lr-1e-3")[1]))
        await screen.shows("1 marked")
        await pilot.click(offset=screen.place_of("grad_norm"))
        await screen.shows("── grad_norm")
        await pilot.click(offset=screen.place_of("best eval_loss"))
        await screen.until(lambda: screen.listed[0] == "lr-1e-2")
        await pilot.click(offset=(30, 15))
        await screen.shows("▲ step")
        await deliver(screen.app, wheel_event(30, 15, -1))
        await screen.shows("zoomed")
        await deliver(screen.app, wheel_event(10, 3, 1))
        await screen.shows("─ lr-1e-4")
        await pilot.click(offset=screen.place_of("c compare"))
        await screen.shows("lower is better")


async def test_markup_in_names_is_text(tmp_path):
    rows = [{"step": step, "[/x]": step, "[@click=app.quit]m[/]": -step} for step in (1, 2, 3)]
    write_checkpoint(tmp_path / "run[lr=3e-4]", 3, rows)
    async with live(tmp_path, size=(140, 30)) as screen:
        await screen.shows("run[lr=3e-4]", "[/x]", "[@click=app.quit]m[/]")
        await screen.pilot.click(offset=screen.place_of("]m["))
        await screen.pilot.press("m")
        await screen.shows("2 metrics · run[lr=3e-4]")


def test_a_renamed_run_stays_marked_selected_and_the_baseline(sweep):
    screen = Screen(sweep).select("lr-1e-3").press("space", "b")
    runs = [replace(run, name="z", path="/z") if run.name == "lr-1e-3" else run for run in sweep.runs]
    screen.receive(sweep._replace(runs=tuple(runs)))
    assert [run.name for run in screen.selection.marked] == ["z"]
    assert screen.choices.baseline == screen.selection.run.path == "/z"
