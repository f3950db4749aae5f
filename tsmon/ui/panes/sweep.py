"""The sweep view: the score against each parameter that varies, those that matter most first."""

from __future__ import annotations

from tsmon.analysis.comparison.effects import Effect, Setting
from tsmon.charts.scatter import ScatterPoint, scatter
from tsmon.present.lines import YELLOW, Block, Zone, dim, gap, message, spread, text, tiled, wrap
from tsmon.text import listing
from tsmon.ui.panes.comparison import VERDICT, verdict_height
from tsmon.ui.panes.pane import Extent, Pane, Placement, View, Viewport, stacked
from tsmon.ui.selection import Selection

_TILE = (38, 9)  # the least that shows error bars, with a title and ticks
_TALLEST = 40


def _place(selection: Selection, width: int, height: int) -> Placement:
    top = verdict_height(selection, width, height)
    return stacked(width, (VERDICT, top), (EFFECTS, height - top))


def _extent(selection: Selection, viewport: Viewport) -> Extent:
    tiles = max(len(selection.effects), 1)
    across = min(max(viewport.width // _TILE[0], 1), tiles, 2 if tiles <= 4 else 3)
    total = -(-tiles // across)
    return Extent(total, min(total, max(viewport.height // _TILE[1], 1)), across=across)


def _draw(selection: Selection, viewport: Viewport) -> Block:
    found, (width, height, top) = selection.effects, viewport
    if not found:
        why = "No parameter varies between the ranked runs, in their files or their names"
        if selection.comparison.outcome.kind == "incomparable":
            why = "These runs cannot be ranked, so no parameter can be judged"
        return message([dim(why)], width, height)
    extent = _extent(selection, viewport)
    rows = extent.in_view(top)
    shown = found[rows.start * extent.across : rows.stop * extent.across]
    more = len(found) - len(shown)
    tile_width, tile_height = width // extent.across, min((height - bool(more)) // extent.room, _TALLEST)
    tiles = [_tile(selection, effect, tile_width - 2, tile_height) for effect in shown]
    lines = [*tiled(tiles, extent.across, tile_width).lines]
    if more:
        lines.append(dim(f" {more} more: ↑ ↓ scroll"))
    return Block(lines, [Zone(0, 0, width, height, "list", "effects")])


def _x(effect: Effect, setting: Setting) -> float | str:
    return (
        float(setting.value) if effect.numeric and isinstance(setting.value, int | float) else setting.label
    )


def _tile(selection: Selection, effect: Effect, width: int, height: int) -> Block:
    share = dim("" if effect.share is None else f"explains {effect.share:.0%}")
    best = text(f"best at {effect.best.label}")
    if effect.edge:
        best = text(f"best at {effect.best.label}, the {effect.edge} tried", YELLOW)
    points = [
        ScatterPoint(
            _x(effect, setting), setting.label, setting.mean, setting.sd or 0.0, setting is effect.best
        )
        for setting in effect.settings
    ]
    head = [spread(text(effect.key, bold=True), share, width), best]
    if effect.confounded_with:
        head += wrap(text(f"cannot be told from {listing(effect.confounded_with, 2)}", YELLOW), width, most=2)
    inputs = (points, width, max(height - len(head), 1), effect.log, selection.capabilities.ascii)
    chart = selection.memo(("scatter", effect.key), inputs, lambda: scatter(*inputs))
    return Block([*(gap(1) + line for line in head), *chart])


EFFECTS = Pane(_draw, _extent, "effects")
SWEEP = View(
    (VERDICT, EFFECTS),
    _place,
    lists=("effects",),
    hints="back next_metric direction comparison",
    over=("overview", "tree", "comparison"),
)
