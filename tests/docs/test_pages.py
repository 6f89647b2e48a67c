"""The manual hangs together: its links lead somewhere, and the README shows what is there."""

from urllib.parse import urlsplit

import pytest

from tests.docs.pages import DOCS, PAGES, anchors, blocks, links, session, shows
from tests.support.processes import ROOT

README = ROOT / "README.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def targets(page):
    addresses = [address for address in map(urlsplit, links(page)) if not address.scheme]
    return [((page.parent / each.path).resolve() if each.path else page, each.fragment) for each in addresses]


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in targets(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(DOCS.glob("*.md")) - {path for path, _ in targets(README)} == set()


def test_a_recipe_or_the_tutorial_links_to_every_example():
    linked = {path for name in ("recipes.md", "tutorial.md") for path, _ in targets(DOCS / name)}
    assert {page.parent for page in ROOT.glob("configs/*/README.md")} - linked == set()


def test_the_readme_shows_what_the_demo_prints(sidecar):
    [(command, shown)] = session(blocks(README, "console")[0])
    assert command == "make demo"
    printed = sidecar.command("demo", env={"COLUMNS": "120"}, encoding="utf-8").stdout
    assert shows(shown, printed), printed
