"""The links between the manual's pages lead somewhere, and no page, picture or finding is forgotten."""

import re
from typing import get_args

import pytest

from tests.support.files import PROJECT
from tests.support.manual import DOCS, PAGES
from tsmon.model.run import Kind, Status


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link within the project."""
    targets = (target.partition("#") for target in re.findall(r"\]\(([^):]+)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, PROJECT / "bench" / "README.md"], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


def test_every_picture_is_shown():
    assert set((DOCS / "images").iterdir()) <= {path for page in PAGES for path, _ in links(page)}


@pytest.mark.parametrize(("page", "names"), [("findings.md", Kind), ("jobs.md", Status)])
def test_every_finding_and_status_has_a_row(page, names):
    rows = re.findall(r"^\| `(\w+)` \|", prose(DOCS / page), re.MULTILINE)
    assert set(rows) - {"status"} == set(get_args(names))
