"""No page repeats the generated reference: not its tables of keys, its defaults or its sentences."""

import re
from functools import cache

import pytest

from tests.docs.pages import DOCS, PAGES, inlines, tables
from tests.support.processes import ROOT

REFERENCE = DOCS / "policy-reference.md"
KEYS = {row[0].strip("`") for _, *rows in tables(REFERENCE) for row in rows}
COPIED_WORDS = 8  # Shorter runs are shared by chance.
# A key, perhaps with its parents, and then a number in brackets or one that is called its default.
STATED_DEFAULT = re.compile(r"`(?:\w+\.)*(\w+)`(?: \(`?\d[^)]{0,8}\)|,? (?:defaults to|is by default) `?\d)")


@cache
def runs_of_words(page):
    words = re.findall(r"\w+", " ".join(token.content for token in inlines(page)).lower())
    return {" ".join(words[at : at + COPIED_WORDS]) for at in range(len(words) - COPIED_WORDS + 1)}


def repeats(page):
    in_tables = [
        name
        for head, *rows in tables(page)
        if "default" in map(str.lower, head)
        for row in rows
        for name in re.findall(r"`(?:\w+\.)*(\w+)`", row[0])
    ]
    in_prose = STATED_DEFAULT.findall(" ".join(page.read_text("utf-8").split()))
    return sorted(KEYS & {*in_tables, *in_prose} | runs_of_words(page) & runs_of_words(REFERENCE))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != REFERENCE], ids=lambda page: str(page.relative_to(ROOT))
)
def test_a_page_does_not_repeat_the_reference(page):
    assert repeats(page) == []


@pytest.mark.parametrize(
    "text",
    [
        "| key | default |\n|---|---|\n| `deliver.concurrency` | 16 |",
        "It waits for `outage.release_after` (1m).",
        "`shutdown_timeout` defaults to 20 seconds.",
        next(row[3] for _, *rows in tables(REFERENCE) for row in rows if row[0] == "`dead_letter`"),
    ],
    ids=["table", "brackets", "prose", "sentence"],
)
def test_each_kind_of_repeat_is_found(text, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text, "utf-8")
    assert repeats(page)
