"""The report's page, in a real browser; and the alert rules, with promtool."""

import os
import subprocess
import time
from html.parser import HTMLParser
from pathlib import Path

from click.testing import CliRunner

from enforcer.cli import main
from enforcer.history.queries import Filter, report
from enforcer.history.store import History
from enforcer.units import GIB, MIB
from tests.unit.test_history import attempt

ROOT = Path(__file__).parents[2]
HOSTILE = "<script>document.title='pwned'</script>"


def fill(path, count=300):
    attempts = [attempt(n, at=time.time() - (count - n) * 1800) for n in range(count)]
    for n, each in enumerate(attempts):
        kind = ("bwa mem", "blender", HOSTILE)[n % 3]
        each.receipt.update({"class": kind, "name": kind, "requested_bytes": (1 + n % 3) * GIB})
        each.receipt.update(peak_bytes=(300 + n) * MIB, oom_kills=int(n % 40 == 0))
        each.receipt["would_be"] = {"cause": "pool"} if n % 25 == 0 else None
    History(path).add(attempts, 10**9, 10**9)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        assert not {"src", "href"} & dict(attrs).keys()
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_shows_names_as_text(tmp_path):
    fill(f"{tmp_path}/h")
    (tmp_path / "limits").write_text(f'[history]\npath = "{tmp_path}/h"')
    arguments = f"report --config {tmp_path}/limits --html {tmp_path}/page.html"
    text = CliRunner().invoke(main, arguments.split(), catch_exceptions=False).output
    assert "would have killed 12" in text
    assert "The kernel killed in 8 tasks, of which enforcer would have spared 6" in text

    quiet = "gpu quic sync background-networking component-update"
    browser = ["chromium", "--headless", "--no-first-run", "--dump-dom"]
    browser += [f"--disable-{feature}" for feature in quiet.split()]
    browser += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    page = Page(subprocess.check_output([*browser, f"file://{tmp_path}/page.html"], text=True))
    assert (page.tags.count("svg"), page.tags.count("table"), page.tags.count("script")) == (
        2,
        2,
        0,
    )
    assert page.tags.count("rect") > 20
    assert HOSTILE in page.text


def test_tasks_too_short_to_be_read_count_and_those_that_never_ran_do_not(tmp_path):
    attempts = [attempt(n)._replace(sustained=0) for n in range(1, 4)]
    History(f"{tmp_path}/h").add([*attempts, attempt(0)], 10**9, 10**9)
    (each,) = report(f"{tmp_path}/h", Filter())[0]["classes"]
    assert (each["attempts"], each["mean_peak_bytes"], each["suggested_bytes"]) == (3, 2, 16 * MIB)


def test_the_alert_rules_are_valid():
    promtool = ROOT / "build/peers/usr/bin/promtool"
    checked = subprocess.check_output([promtool, "check", "rules", ROOT / "packaging/alerts.yml"])
    assert b"7 rules found" in checked
