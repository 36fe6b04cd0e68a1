"""The manual's examples, for the tests that run them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def blocks(page):
    """Each fenced block, with its language."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", PAGES[page])


def examples(page, language):
    return [text for kind, text in blocks(page) if kind == language]
