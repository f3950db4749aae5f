"""Marking, filtering and sorting runs, and copying a checkpoint's path."""

from __future__ import annotations

from collections.abc import Sequence

from textual.widgets import Input

from tsmon.analysis.best import best_model, wrong_direction
from tsmon.model.run import Run
from tsmon.present.columns import LIVE_FIRST, PARAM, VALUE
from tsmon.present.lines import screen_text
from tsmon.present.table import sort_orders
from tsmon.text import figure
from tsmon.ui.actions.moving import MovingActions, following


class RunActions(MovingActions):
    @property
    def current_runs(self) -> Sequence[Run]:
        """Those of the row under the pointer."""
        return [self.selection.run] if self.selection.selected else []

    def action_mark(self) -> None:
        if not self._mark(self.current_runs):
            paths = {run.path for run in self.current_runs}
            self.store.choose(
                marks={path: place for path, place in self.choices.marks.items() if path not in paths}
            )

    def action_mark_all(self) -> None:
        if not self._mark(self.selection.listed):
            self.store.choose(marks={})

    def _mark(self, runs: Sequence[Run]) -> bool:
        """False if all of them were marked already."""
        if unmarked := [run for run in runs if run.path not in self.choices.marks]:
            self.store.choose(marks=self.selection.colours_for(self.selection.marked + unmarked))
        return bool(unmarked)

    def action_baseline(self) -> None:
        if run := self.selection.selected:
            chosen = self.choices.baseline != run.path
            self.store.choose(baseline=run.path if chosen else None)
            if not self.selection.comparing:
                self.say(f"the comparison's baseline is {run.name if chosen else 'the leader'}")

    def action_group(self) -> None:
        self.store.choose(grouped=not self.choices.grouped)
        if not self.selection.comparing:
            self.say(f"the comparison {'groups repeats' if self.choices.grouped else 'ranks single runs'}")
        elif self.choices.grouped and not (self.selection.comparison.groups or self.selection.awaits_ranking):
            self.say("no runs here are repeats of each other")

    def action_filter(self) -> None:
        focus = "params" if self.choices.focus == "summary" else self.choices.focus
        self.filter_input.edit(focus, self.choices.filter_of(focus))
        self.store.choose(focus=focus, typing=True)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self.choices.typing:
            self.store.choose(filters={**self.choices.filters, self.choices.focus: event.value})

    def on_input_submitted(self) -> None:
        self.store.choose(typing=False)

    def action_sort(self) -> None:
        orders = sort_orders(self.selection.param_columns(self.selection.listed))
        self._sort(following(self.choices.sort, orders), False)

    def action_reverse(self) -> None:
        self._sort(self.choices.sort, not self.choices.reverse)

    def _sort(self, order: str, reverse: bool) -> None:
        if self.selection.comparing:
            self.say("these runs are ranked: [ ] changes the metric, and d its direction")
            return
        self.store.choose(sort=order, reverse=reverse)
        names = {LIVE_FIRST: LIVE_FIRST, VALUE.name: f"by last {self.selection.table_metric}, best first"}
        self.say(
            f"runs sorted: {names.get(order, f'by {order.removeprefix(PARAM)}')}{', reversed' * reverse}"
        )

    def action_best_path(self) -> None:
        selection, run = self.selection, self.selection.selected
        if run is None:
            return
        if selection.comparing:
            metric = selection.ranking_metric
            saved = best_model(run, metric, selection.goal(metric))
        elif reason := wrong_direction(run.best):
            self.say(f"{reason}; c ranks {run.name} either way, and p then copies", "warning")
            return
        elif run.best:
            metric, saved = run.best.metric, best_model(run, run.best.metric, run.best.goal)
        elif run.checkpoints:
            self.say(
                f"{run.name} has no score of its own; c ranks it on any metric, and p then copies", "warning"
            )
            return
        else:
            metric, saved = "", None
        if saved is None:
            scored = f" with whole weights and a usable {metric}" if run.checkpoints else ""
            self.say(f"{run.name} has no checkpoint on disk{scored}", "warning")
            return
        about = f"copied; it has {metric} {figure(saved.value)}"
        if run.best and run.best.metric == metric and run.best.step not in (None, saved.step):
            about += f", the best on disk (the run's best was at step {run.best.step})"
        self.app.copy_to_clipboard(saved.checkpoint)
        self.notify(screen_text(about), title=screen_text(saved.checkpoint), markup=False)
