"""Holds the current selection. All changes to what the screen shows go through here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tsmon.collect.files import Files
from tsmon.ui.selection import Selection


class Store:
    def __init__(self, selection: Selection, files: Files, on_change: Callable[[], None]) -> None:
        self.selection = selection
        self.files = files  # for screens that read on demand, from threads of their own
        self._on_change = on_change
        self._expected: list[Selection] = []

    def choose(self, **changes: Any) -> None:
        """Change fields of `Choices`."""
        self._take(self._chosen(changes))

    def expect(self, **changes: Any) -> Selection:
        """What `choose` would give. If it comes next, whatever has been drawn of this is used."""
        self._expected.append(self._chosen(changes))
        return self._expected[-1]

    def update(self, **changes: Any) -> None:
        """Change fields of `Selection`, such as its snapshot."""
        if "choices" not in changes and not self.selection.snapshot.loading:
            changes["choices"] = replace(self.selection.choices, **self._kept())
        if (snapshot := changes.get("snapshot")) and not snapshot.loading:
            choices = changes.get("choices", self.selection.choices)
            earlier = self.selection.snapshot  # tells who the runs are that were picked since
            choices = choices if earlier.loading else choices.following(earlier.runs)
            changes["choices"] = choices.following(snapshot.runs)
        self._take(replace(self.selection, **changes))

    def _chosen(self, changes: dict[str, Any]) -> Selection:
        choices = replace(self.selection.choices, **{**self._kept(), **changes})
        expected = (selection for selection in self._expected if selection.choices == choices)
        return next(expected, None) or replace(self.selection, choices=choices)

    def _take(self, selection: Selection) -> None:
        self.selection, self._expected = selection, []
        self._on_change()

    def _kept(self) -> dict[str, Any]:
        """Turn defaults into choices, so that the selected run and the colours stay when the runs change."""
        selection, choices = self.selection, self.selection.choices
        kept: dict[str, Any] = {}
        if choices.selected is None and selection.selected and not selection.comparing:
            kept["selected"] = selection.selected.path
        if len(selection.charted) > 1:
            kept["colours"] = {**choices.colours, **selection.colours}
        return kept
