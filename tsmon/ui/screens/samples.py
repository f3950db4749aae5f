"""The completions that the selected run sampled, step by step."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from typing import Any, ClassVar

from textual.binding import BindingType

from tsmon.analysis.samples import ORDERS, ranked, reward_weights
from tsmon.collect.on_demand.samples import Batch, SampleFile, SampleReader, SampleSteps
from tsmon.formats.completions import can_read
from tsmon.model.run import Run
from tsmon.present.lines import Block
from tsmon.ui.keys import SAMPLES_KEYS
from tsmon.ui.panes.samples import SamplesPage
from tsmon.ui.screens.actions import FAR, following
from tsmon.ui.screens.page import PageScreen, bindings
from tsmon.ui.state import AppState

LISTING_PAUSE = 1.0  # seconds between listings
_PAUSE_AFTER_END = 10.0
_FILES_A_SECOND = 500  # a folder with more is listed less often, to spare the file server and the link
_JUMPS = 10  # from the first step to the last


class SamplesScreen(PageScreen):
    KEYS = SAMPLES_KEYS
    BINDINGS: ClassVar[list[BindingType]] = bindings(KEYS)

    def __init__(self, state: AppState, run: Run) -> None:
        super().__init__(state, run)
        self.page = SamplesPage(run, can_read())
        reader = SampleReader(state.files)
        self._listing = self.poller(reader.listings, self._on_listing)
        self._reading = self.poller(reader.batches, self._on_batch)

    def draw(self, width: int, height: int) -> Block:
        return self.page.draw(self.state.selection.now, width, height)

    @property
    def page_rows(self) -> int:
        table, text = self.page.rooms(*self.app.size)
        return table or text

    @property
    def _files(self) -> list[SampleFile]:
        return list(self.page.listing.files) if self.page.listing else []

    @property
    def _place(self) -> int:
        """The index of the chosen step's file."""
        files, step = self._files, self.page.step
        place = len(files) if step is None else bisect_left(files, step, key=lambda file: file.step)
        return min(place, len(files) - 1)

    def _change(self, **changes: Any) -> None:
        """All changes to the page go through here, and what it then needs is read."""
        page = replace(self.page, **changes)
        if "selected" in changes and page.text_top:  # another sample is read from its start
            page = replace(page, text_top=0)
        if changes.keys() & {"batch", "order"}:
            samples = page.batch.samples if page.batch else ()
            weights = reward_weights(page.run, samples)
            page = replace(page, weights=weights, ranked=ranked(samples, weights, page.order))
        page = replace(page, selected=max(min(page.selected, len(page.ranked) - 1), 0))
        self.page = replace(page, table_top=page.table_extent(*self.app.size).in_view(page.table_top).start)
        files = self._files
        pause = max(
            LISTING_PAUSE if page.run.state == "running" else _PAUSE_AFTER_END, len(files) / _FILES_A_SECOND
        )
        self._listing.pause = self._reading.pause = pause
        if files and page.can_read:  # the newest may be half written, so ask for the one before it too
            self._reading.ask(files[:-3:-1] if page.step is None else [files[self._place]])
        self.redraw()

    def follow_run(self) -> None:
        self._change(run=self.run)
        self._listing.ask(self.run.path)

    def _on_listing(self, listing: SampleSteps) -> None:
        self._change(listing=listing, **({} if listing.files else {"batch": None}))

    def _on_batch(self, batch: Batch) -> None:
        before = self.page.batch
        if before and before.file.step == batch.file.step:
            self._change(batch=batch)
        else:
            self._change(batch=batch, selected=0)

    # Samples. Choosing one stops following, so that it is not replaced while it is read.

    def _stay(self, **changes: Any) -> None:
        page = self.page
        if page.batch and page.ranked:
            self._change(step=page.batch.file.step if page.step is None else page.step, **changes)

    def move(self, rows: int) -> None:
        page = self.page
        if page.text_top is None:
            self.action_select(page.selected + rows)
        else:
            self._stay(text_top=page.text_extent(*self.app.size).in_view(page.text_top + rows).start)

    def action_first(self) -> None:
        self.move(-FAR)

    def action_last(self) -> None:
        self.move(FAR)

    def action_select(self, index: int) -> None:
        self._stay(selected=index)

    def action_next_sample(self) -> None:
        self.action_select(self.page.selected + 1)

    def action_previous_sample(self) -> None:
        self.action_select(self.page.selected - 1)

    def action_order(self) -> None:
        self._change(order=following(self.page.order, ORDERS), selected=0)

    def action_reverse(self) -> None:
        self._change(order=following(self.page.order, ORDERS[:2]), selected=0)

    def action_read(self) -> None:
        self._stay(text_top=0 if self.page.text_top is None else None)

    def action_back(self) -> None:
        if self.page.text_top is None:
            self.action_close()
        else:
            self._change(text_top=None)

    # Steps

    def _move_step(self, by: int) -> None:
        if files := self._files:
            place = self._place + by
            self._change(step=files[max(place, 0)].step if place < len(files) else None)

    def action_previous_step(self) -> None:
        self._move_step(-1)

    def action_next_step(self) -> None:
        self._move_step(1)

    def action_jump_back(self) -> None:
        self._move_step(-max(len(self._files) // _JUMPS, 1))

    def action_jump_on(self) -> None:
        self._move_step(max(len(self._files) // _JUMPS, 1))

    def action_newest(self) -> None:
        self._change(step=None)
