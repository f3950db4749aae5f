"""The report as one HTML page, which loads nothing and runs nothing."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from tsmon.analysis.comparison.result import Comparison
from tsmon.cli.report.blocks import Content, ReportTable, headline, sections, text_of, used_columns
from tsmon.cli.report.pictures import Picture
from tsmon.cli.table import Cell
from tsmon.model.run import Run
from tsmon.model.snapshot import Snapshot
from tsmon.text import count, printable

_TITLES = {"too_close": "No clear winner", "incomparable": "Nothing to rank"}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PHONE_WIDTH = 42  # characters
_NARROWEST = 4  # characters that any column takes
_LONG = 20  # characters from which a cell may be broken across lines
_FEW_COLUMNS = 5  # a table with more scrolls sideways, so its cells are not broken
_BREAKS = re.compile("(?<=[_/])")
_STYLE = """
:root { color-scheme: light; }
body { font: 16px/1.45 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 62rem;
  margin: 0 auto; padding: 1rem; overflow-wrap: anywhere; -webkit-text-size-adjust: 100%; }
h1 { font-size: 1.45rem; line-height: 1.2; margin: .2rem 0 .6rem; }
h2 { font-size: 1.1rem; margin: 1.8rem 0 .5rem; }
h3 { font-size: .95rem; margin: 1rem 0 .2rem; }
p { margin: .4rem 0; }
.verdict { border-left: 4px solid #9a6700; background: #f6f8fa; padding: .6rem .8rem; }
.wins .verdict, .leads .verdict { border-color: #1a7f37; }
.soft, figcaption { color: #59636e; font-size: .85rem; }
.warning { color: #9a6700; } .error { color: #cf222e; }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)); gap: 1rem; }
figure { margin: 1rem 0 0; max-width: 36rem; } svg { display: block; width: 100%; height: auto; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .9rem .3rem 0; text-align: left; vertical-align: top; }
th { border-bottom: 1px solid #59636e; vertical-align: bottom; overflow-wrap: normal; }
td { border-bottom: 1px solid #d8dee4; white-space: nowrap; }
td.long, small { white-space: normal; overflow-wrap: normal; } small { display: block; }
.right { text-align: right; }
.note { white-space: pre-wrap; }
.tag { background: #ddf4ff; border-radius: 1em; padding: .1em .6em; font-size: .8rem; font-weight: normal; }
@media (max-width: 36rem) {
  table { font-size: .85rem; min-width: 100%; } th, td { padding-right: .55rem; } .spare { display: none; }
}
"""


def as_page(result: Comparison, snapshot: Snapshot, pictures: Sequence[Picture], when: str) -> bytes:
    runs, found = snapshot.runs, sections(result, snapshot)
    title = _text(_title(result))
    figures = (
        f"<figure>{svg}<figcaption>{_text(caption)}</figcaption></figure>" for svg, caption in pictures
    )
    warnings = [section for section in found if section.title == "Warnings"]
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f'<title>{title}</title>\n<style>{_STYLE}</style>\n<body class="{result.outcome.kind}">',
        f'<p class="soft">{count(len(runs), "run")}, compared by tsmon on {_text(when)}</p>',
        f'<h1>{title}</h1>\n<p class="verdict">{_text(headline(result))}</p>',
        *(_block(block, "warning") for section in warnings for block in section.blocks),
        f'<div class="charts">{"".join(figures)}</div>',
    ]
    for section in found:
        if section not in warnings:
            parts.append(f"<h2>{_text(section.title)}</h2>")
            parts += (_block(block, "soft") for block in section.blocks)
        if section.title == "Ranking":
            parts += _findings_and_notes(result, runs)
    return ("\n".join(parts) + "\n</body>\n</html>\n").encode()


def _title(result: Comparison) -> str:
    kind = result.outcome.kind
    if kind in _TITLES:
        return _TITLES[kind]
    return f"{result.groups[0].name if result.groups else result.ranking[0].label} {kind}"


def _findings_and_notes(result: Comparison, runs: Sequence[Run]) -> list[str]:
    by_path = {run.path: run for run in runs}
    parts = []
    for path, label in result.labels.items():
        run = by_path[path]
        lines = [
            f'<p><span class="{finding.severity}">{finding.kind}</span> {_text(finding.message)}</p>'
            for finding in run.findings
            if finding.severity != "note"
        ]
        if run.note:
            note = "\n".join(map(_text, run.note.splitlines()))
            lines.append(f'<p class="note"><span class="soft">note</span> {note}</p>')
        tags = "".join(f' <span class="tag">{_text(tag)}</span>' for tag in run.tags)
        if lines or tags:
            parts += [f"<h3>{_text(label)}{tags}</h3>", *lines]
    return ["<h2>Findings and notes</h2>", *parts] if parts else []


def _block(block: Content, style: str) -> str:
    if not isinstance(block, ReportTable):
        return "\n".join(f'<p class="{style}">{_text(line)}</p>' for line in block)
    used = [index for index in used_columns(block) if index != block.remarks]
    spare = _spare(block, used)

    def row(cells: Sequence[str | Cell], tag: str) -> str:
        made = []
        for index in used:
            text = text_of(cells[index])
            long = len(text) > _LONG and index not in block.right and len(used) - len(spare) <= _FEW_COLUMNS
            content = "<wbr>".join(map(_text, _BREAKS.split(text))) if long else _text(text)
            remark = cells[block.remarks] if tag == "td" and block.remarks is not None else ""
            if index == block.names and text_of(remark):
                content += f"<small{_classes(remark)}>{_text(text_of(remark))}</small>"
            classes = _classes(cells[index], right=index in block.right, spare=index in spare, long=long)
            made.append(f"<{tag}{classes}>{content}</{tag}>")
        return f"<tr>{''.join(made)}</tr>"

    rows = "\n".join([row(block.head, "th"), *(row(cells, "td") for cells in block.rows)])
    return f'<div class="scroll"><table>\n{rows}\n</table></div>'


def _spare(table: ReportTable, used: Sequence[int]) -> list[int]:
    """The columns that a phone leaves out. If the rest is still too wide, it scrolls."""
    widths = {index: max(_NARROWEST, *(len(text_of(row[index])) for row in table.rows)) + 1 for index in used}
    spare = []
    for index in table.drop or ():
        if index in widths and sum(widths.values()) > _PHONE_WIDTH:
            spare.append(index)
            del widths[index]
    return spare


def _classes(cell: str | Cell, **more: bool) -> str:
    names = [cell.style] if isinstance(cell, Cell) and cell.style else []
    names += [name for name, holds in more.items() if holds]
    return f' class="{" ".join(names)}"' if names else ""


def _text(raw: str) -> str:
    return html.escape(printable(raw))
