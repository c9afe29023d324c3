"""This script follows the tutorial, and saves some of its reports' charts in docs/pictures."""

import base64
import contextlib
import re
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).absolute().parent
PICTURES = {  # the report, and the chart's title
    "shop-rate": ("fit", "shop_rate"),
    "cost-profile": ("fit", "cost"),
    "departures": ("validation", "departure hour"),
    "car-share": ("validation", "share: car"),
    "welfare": ("welfare", "mean change, by income_group"),
    "trips": ("welfare", "change in trips, by mode"),
}

if __name__ == "__main__":
    sys.path.insert(0, str(DOCS.parent / "tests"))
    from pages import follow

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        follow("docs/tutorial.md")
        for name, (report, title) in PICTURES.items():
            found = re.search(f'<img alt="{title}" src="[^,]*,([^"]*)"', Path(report, "report.html").read_text())
            (DOCS / f"pictures/{name}.svg").write_bytes(base64.b64decode(found[1]))
