"""The manual's pages, and the commands on them."""

import re

from tests.support.files import PROJECT

DOCS = PROJECT / "docs"
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]

# Scripts that have a test of their own, by page and heading.
RECIPE_PLACES = {
    "phone": ("scripting.md", "Send a message to your phone"),
    "cron": ("scripting.md", "Check every half hour with cron"),
    "sbatch": ("slurm.md", "Run on Slurm"),
    "cancel": ("slurm.md", "Cancel a job on NaN"),
    "ci": ("scripting.md", "Fail a CI job on any warning"),
    "evaluate": ("scripting.md", "Evaluate the best checkpoint"),
}
_VARYING = re.compile(r"[0-9.]+ [KM]iB|[\d-]+T[\d:]+Z|\w+ ago|no update for \w+")


def blocks(text, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def recipe(page, heading):
    """The first script under a heading."""
    return blocks((DOCS / page).read_text().split(f"# {heading}\n")[1], "sh|crontab")[0]


def session(page):
    """Each command of a page's `console` blocks, with the output that is shown for it."""
    text = "".join(blocks((DOCS / page).read_text(), "console"))
    return [step.partition("\n")[::2] for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def shows(shown, printed):
    """`...` stands for any text. Sizes and times may differ, and so may the widths of columns."""

    def plain(text):
        lines = _VARYING.sub("VARIES", text).splitlines()
        return "\n".join(" ".join(line.split()) for line in lines)

    pattern = re.escape(plain(shown)).replace(re.escape("..."), ".*")
    return re.fullmatch(pattern, plain(printed), re.DOTALL) is not None
