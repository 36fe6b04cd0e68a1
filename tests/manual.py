"""The manual's examples, for the tests that run them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def examples(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", PAGES[page])
