"""The manual's pages lead to each other."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = sorted(ROOT.glob("docs/*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_has_its_file_and_heading():
    pages = [*ROOT.glob("*.md"), *DOCS]
    assert [(page.name, link) for page in pages for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in DOCS} - set(links(ROOT / "README.md")) == set()
