"""The dialog in which a note and tags are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Label

from tsmon.model.notes import Edit
from tsmon.present.lines import screen_text
from tsmon.ui.widgets import LineInput


class NoteScreen(ModalScreen[Edit | None]):
    """The result holds only what the user changed, so that an edit made elsewhere meanwhile is kept."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss"),
        Binding("up", "app.focus_previous"),
        Binding("down", "app.focus_next"),
    ]

    def __init__(self, subject: str, note: str, tags: Sequence[str]) -> None:
        super().__init__()
        self._subject, self._shown_note, self._tags = subject, screen_text(note), tags
        self._note_input = LineInput(self._shown_note, "why it was run, or stopped", max_length=0)
        self._tags_input = LineInput(
            screen_text(" ".join(tags)), "to filter by, such as baseline", max_length=0
        )

    def compose(self) -> ComposeResult:
        with Grid() as box:
            box.border_title = Content(screen_text(self._subject))
            box.border_subtitle = "enter saves · esc cancels"
            yield Label("note")
            yield self._note_input
            yield Label("tags")
            yield self._tags_input

    def on_input_submitted(self) -> None:
        note, typed = self._note_input.value.strip(), self._tags_input.value.replace(",", " ").split()
        tags = [tag for word in typed if (tag := word.lstrip("#"))]
        edit = Edit(
            note=None if note == self._shown_note else note,
            tag=tuple(tag for tag in tags if tag not in self._tags),
            untag=tuple(tag for tag in self._tags if tag not in tags),
        )
        self.dismiss(None if edit == Edit() else edit)
