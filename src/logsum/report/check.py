"""This module renders the report of a check."""

from collections.abc import Mapping
from html import escape

import pandas as pd

from logsum.report.page import Page


def check_page(tables: Mapping[str, pd.DataFrame], headcount: str, together: str, toml: str, cost: str) -> bytes:
    """Render the report. `together` says what all the lines in `toml` admit."""
    page = Page("Check report")
    page.text(headcount)
    if "dropped" in tables:
        page.heading("Why they are left out")
        page.table(tables["dropped"])
    if "remedies" in tables:
        page.heading("What would keep more")
        page.text(
            "A day's cause is the first rule that it breaks, and it may break others. So the days were matched "
            "again: each row admits what its lines alone would. A cause with 0 days shows only once others are lifted."
        )
        page.table(tables["remedies"].assign(lines=tables["remedies"]["lines"].str.replace("\n", "; ")))
    if toml:
        page.text(f"{together} Put them in a file that extends the model file.")
        page.parts.append(f'<pre style="white-space: pre-wrap">{escape(toml)}</pre>')
    if "kept_and_dropped" in tables:
        page.heading("Who is left out")
        page.text(
            "Each column of persons, as a weighted mean or share. The gap is in standard deviations. A large one "
            "means that the estimates would come from a sample that is short of such persons."
        )
        page.table(tables["kept_and_dropped"])
    if cost:
        page.heading("Time and memory")
        page.text(cost)
    return page.render()
