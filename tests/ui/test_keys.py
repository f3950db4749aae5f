import pytest

from tests.support.files import PROJECT
from tests.support.screen import Screen
from tsmon.ui import keys
from tsmon.ui.app import MonitorApp
from tsmon.ui.screens.actions import ViewScreen

ROWS = [row for rows in keys.VIEW_KEYS.values() for row in rows]


def test_the_manual_has_the_table_of_keys():
    rows = [f"| {' '.join(f'`{key}`' for key in row.keys.split())} | {row.does} |" for row in ROWS]
    table = "\n".join(["| Keys | Do |", "|---|---|", *rows])
    assert f"\n\n{table}\n\n" in (PROJECT / "docs" / "monitor.md").read_text(encoding="utf-8")


def test_each_key_has_one_action_and_each_action_exists():
    named = [key for action in keys.ACTIONS.values() for key in action.keys.split(",")]
    assert len(named) == len(set(named))
    for name in keys.ACTIONS:
        assert callable(getattr(MonitorApp if name in keys.APP_ACTIONS else ViewScreen, f"action_{name}"))


def test_help_shows_every_key_uncut_at_80x24(sweep):
    screen = Screen(sweep).press("?")
    shown = screen.prose + screen.press("pagedown").prose + screen.press("G").prose
    for row in ROWS:
        assert f"{row.keys} {row.does}" in shown


@pytest.mark.parametrize(("key", "name"), [("L", "output"), ("v", "samples")])
def test_a_page_has_its_own_help_and_palette(sweep, key, name):
    screen = Screen(sweep).press(key)
    table = screen.app.screen.KEYS
    actions = keys.actions_of(table)
    named = [key for action in actions for key in action.keys.split(",")]
    assert len(named) == len(set(named)) and screen.lines[-1].endswith("? help  q quit")
    for action in actions:
        owner = screen.app if action.name in keys.APP_ACTIONS else screen.app.screen
        assert callable(getattr(owner, f"action_{action.name}"))
    shown = screen.press("?").prose
    assert all(f"{row.keys} {row.does}" in shown for rows in table.values() for row in rows)
    assert f"{key} Close the {name}" in screen.press("escape", ":", *"close").prose
    assert screen.press("enter").lines[0].startswith(" tsmon")


def test_the_footer_always_offers_help_and_quit(sweep):
    for view in ("escape", "c", "m", "f", "enter", "?"):
        assert Screen(sweep, (40, 10)).press(view).lines[-1].endswith("? help  q quit")
