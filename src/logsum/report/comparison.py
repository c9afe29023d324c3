"""This report sets estimates side by side."""

from collections.abc import Mapping

import pandas as pd

from logsum.report.page import Page


def comparison_page(tables: Mapping[str, pd.DataFrame], verdicts: list[str]) -> bytes:
    page = Page("Estimates side by side")
    page.heading("Fit")
    page.table(tables["fit"], verbatim=True)
    page.heading("Tests")
    for verdict in verdicts:
        page.text(verdict)
    page.heading("Parameters")
    page.text("Each estimate's leading standard error is in brackets.")
    page.table(tables["parameters"], verbatim=True)
    return page.render()
