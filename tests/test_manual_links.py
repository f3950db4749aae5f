"""The links between the manual's pages lead somewhere, and no page, picture or finding is forgotten."""

import re
from typing import get_args

import pytest

from tests.support.files import PROJECT
from tests.support.manual import DOCS, PAGES, blocks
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


def test_the_files_and_names_on_the_page_about_the_code_exist():
    files = [*PROJECT.glob("tsmon/**/*.py"), *PROJECT.glob("tests/**/*.py")]
    words = set(re.findall(r"\w+", "\n".join(path.read_text(encoding="utf-8") for path in files)))
    text = prose(DOCS / "architecture.md")
    paths = re.findall(r"`(\w[\w/]*(?:/|\.py))`", text)
    roots = (PROJECT, PROJECT / "tsmon", PROJECT / "tsmon" / "ui")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
    names = [
        name for name in re.findall(r"`([\w.]+)`", text) if not name.endswith((".py", ".json", ".jsonl"))
    ]
    assert [name for name in names if not set(name.split(".")) - {"action_"} <= words] == []


def test_the_example_of_a_trainer_is_a_record():
    (example,) = blocks((DOCS / "architecture.md").read_text(), "python")
    exec(example, names := {})
    assert names["FRAMEWORK"].roles(["nll", "valid/nll"]).val_loss == "valid/nll"
