"""Finding runs among many: the tree, the default order, and what a figure is of."""

import time
from dataclasses import replace

from tests.support.files import history, write_checkpoint, write_state
from tests.support.screen import Screen, snapshot_of
from tsmon.model.run import Finding, Run
from tsmon.ui.rows import tree_rows

DAY = 86400


def test_folders_skip_what_all_share_and_fold_chains_and_single_runs():
    names = ("top/a/x/1", "top/b/only", "top/a/x/2", "top/a/x")
    runs = [Run(name, f"host:/data/{name}", "finished") for name in names]
    assert [(row.depth, row.label, row.key) for row in tree_rows(runs, lambda _: True)] == [
        (0, "a", "host:/data/top/a/"),
        (1, "x", "host:/data/top/a/x/"),
        (2, "1", "host:/data/top/a/x/1"),
        (2, "2", "host:/data/top/a/x/2"),
        (1, "x", "host:/data/top/a/x"),
        (0, "b/only", "host:/data/top/b/only"),
    ]


def test_a_folder_has_its_counts_and_its_worst_finding_and_folds(real):
    screen = Screen(real, (100, 40)).select("sweep/lr-1e-2").press("t")
    assert screen.line_with("sweep/").split() == ["▾", "sweep/", "4", "runs", "✗", "diverged"]
    assert screen.press("left").line_with("sweep/").startswith(">") and "lr-1e1: " in screen.text
    assert "lr-1e-2" not in screen.press("left").text and "▸ sweep/" in screen.text
    assert "4 marked" in screen.press("space").lines[0]
    assert screen.press("enter", "j", "enter").choices.views == ("overview", "tree", "details")
    assert "lr-1e-2" not in screen.press("escape").click(*screen.place_of("▾ sweep/")).lines[2:-4]


def test_many_runs_open_folded_and_a_filter_opens_them(sweep):
    runs = [replace(sweep.runs[1], name=f"f{n // 10}/r{n}", path=f"/f{n // 10}/r{n}") for n in range(50)]
    screen = Screen(sweep._replace(runs=tuple(runs))).press("t")
    assert screen.text.count("▸ f") == 5
    assert "r41" in screen.filter("r4").text and "▸" not in screen.text


def test_the_default_order_is_live_then_newly_wrong_then_recent(tmp_path):
    now = time.time()
    write_checkpoint(tmp_path / "a-stale-for-a-month", 100, mtime=now - 30 * DAY)
    write_state(tmp_path / "b-done-last-week", history(1000), mtime=now - 7 * DAY)
    write_state(tmp_path / "c-done-just-now", history(1000))
    write_checkpoint(tmp_path / "d-stale-since-last-night", 100, mtime=now - DAY / 2)
    write_checkpoint(tmp_path / "e-live", 100)
    assert [name[0] for name in Screen(snapshot_of(tmp_path)).listed] == [*"edcba"]


def test_a_figure_of_another_metric_than_the_titles_says_so(real):
    for size in ((80, 24), (160, 45)):
        screen = Screen(real, size).select("grpo")
        assert " loss" in screen.lines[1] and " reward" in screen.line_with(">")


def test_parameter_columns_are_what_people_sweep_and_outrank_a_note(sweep):
    note = Finding("best_missing", "note", "eval_loss", 100, "It is gone.")
    runs = [
        replace(run, findings=(note,), params={**run.params, "do_eval": bool(n % 2)})
        for n, run in enumerate(sweep.runs)
    ]
    screen = Screen(sweep._replace(runs=tuple(runs)), (110, 24))
    assert screen.lines[1].endswith(" lr") and "do_eval" not in screen.resize((200, 24)).lines[1]


def test_a_term_that_cannot_be_understood_says_so(sweep):
    screen = Screen(sweep).press("/", *"eval_los<2")
    assert "eval_loss" in screen.prose and "No run matches" not in screen.text
