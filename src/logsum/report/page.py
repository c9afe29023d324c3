"""The page that every report is built on."""

import base64
import io
from html import escape

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2026; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; break-after: avoid } img { max-width: 100%; height: auto; break-inside: avoid }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #dde1e6; white-space: nowrap }
summary { cursor: pointer; margin: .5rem 0 } @media print { .table { overflow: visible } }
"""


class Page:
    def __init__(self, title: str) -> None:
        self.title, self.parts = title, [f"<h1>{escape(title)}</h1>"]

    def heading(self, text: str) -> None:
        self.parts.append(f"<h2>{escape(text)}</h2>")

    def text(self, text: str) -> None:
        self.parts.append(f"<p>{escape(text)}</p>")

    def table(self, frame: pd.DataFrame, folded_under: str | None = None) -> None:
        headed = frame.rename(columns=lambda name: name.replace("_", " "))
        html = (
            f'<div class="table">{headed.to_html(index=False, border=0, na_rep="", float_format="{:.3g}".format)}</div>'
        )
        self.parts.append(
            f"<details><summary>{escape(folded_under)}</summary>{html}</details>" if folded_under else html
        )

    def figure(self, figure: Figure, description: str) -> None:
        image = io.BytesIO()
        with rc_context({"svg.hashsalt": "logsum"}):  # the same bytes on every run
            figure.savefig(image, format="svg", metadata={"Date": None})
        source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
        self.parts.append(f'<img alt="{escape(description)}" src="{source}">')

    def render(self) -> bytes:
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        head += f'<link rel="icon" href="data:,"><title>{escape(self.title)}</title><style>{_STYLE}</style>'
        body = "\n".join(self.parts)
        return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'.encode()
