"""The glossary has every term: those that a page introduces in italics, and those that the product prints."""

import re
from typing import get_args

from sidecar.message import SCHEMA_MISSING, OutcomeKind
from sidecar.policy.failures import BUILT_IN
from tests.docs.pages import DOCS, PAGES, inlines, tables

GLOSSARY = DOCS / "glossary.md"
[(_, *ENTRIES)] = tables(GLOSSARY)
TERMS = [term.strip("*") for term, _ in ENTRIES]
OTHER_PAGES = [page for page in PAGES if page != GLOSSARY]


def italics(page):
    marks = {"em_open": "\0", "em_close": "\0", "softbreak": " "}
    text = "".join(marks.get(token.type, token.content) for token in inlines(page))
    return set(text.lower().split("\0")[1::2])


def undefined(words):
    """An entry also defines the synonyms that it has in italics, and the names that it has as code."""
    names = {token.content for token in inlines(GLOSSARY) if token.type == "code_inline"}
    defined = {*TERMS, *italics(GLOSSARY), *names}
    forms = {word: {word, word.removesuffix("s"), re.sub("ies$", "y", word)} for word in words}
    return sorted(word for word in words if not forms[word] & defined)


def test_it_has_every_term_that_a_page_introduces():
    introduced = set().union(*map(italics, OTHER_PAGES))
    assert "dead letter" in introduced
    assert undefined(introduced) == []


def test_it_has_every_reason_outcome_and_step():
    reference = (DOCS / "policy-reference.md").read_text("utf-8")
    steps = re.findall(r"^## Step: (\w+)$", reference, re.MULTILINE)
    assert steps
    assert undefined({*BUILT_IN, SCHEMA_MISSING, *get_args(OutcomeKind), *steps}) == []


def test_it_has_the_name_of_every_section_of_a_policy():
    everyday = {"admin", "header filter", "logging", "tls", "tracing"}
    headings = re.findall(r"^## ([^:\n]+)$", (DOCS / "policy-reference.md").read_text("utf-8"), re.MULTILINE)
    sections = {heading.lower() for heading in headings if not heading.endswith(" auth")}
    assert "sink" in sections
    assert undefined(sections - everyday) == []


def test_it_is_in_order_and_has_no_term_that_the_manual_has_stopped_using():
    assert sorted(set(TERMS)) == TERMS
    manual = " ".join(" ".join(page.read_text("utf-8").lower().split()) for page in OTHER_PAGES)
    assert [term for term in TERMS if not re.search(rf"\b{term.replace(' ', '[ -]')}", manual)] == []
