"""Every report is built on this page, which is one file and requests no other."""

import base64
import io
import threading
from collections.abc import Iterable, Mapping
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from logsum.core.quiet import filtered_warnings
from logsum.report.tables import headed, render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2026; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { line-height: 1.2 } h2 { margin-top: 2.2rem; break-after: avoid } img { max-width: 100%; height: auto }
.table { overflow-x: auto; margin: .8rem 0 } summary { cursor: pointer; margin: .5rem 0 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: left; border-bottom: 1px solid #dde1e6; white-space: nowrap }
th { white-space: normal; overflow-wrap: normal; vertical-align: bottom } .prose td, td:first-child {
  white-space: normal; overflow-wrap: normal } img, tr { break-inside: avoid }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); gap: .8rem }
.charts img { width: 100% } dl { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: .1rem 1.2rem }
dt { color: #555d68 } dd { margin: 0; font-variant-numeric: tabular-nums }
@media print { body { margin: 0; font-size: 12px } .table { overflow: visible } table { font-size: 10px }
  td { white-space: normal } details::details-content { content-visibility: visible } }
"""
_MAP_STYLE = """<style>
.maps { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)); gap: 1.2rem }
.maps figure { margin: 0; min-width: 0; break-inside: avoid } .maps p { font-size: 13px; margin: .3rem 0 }
.maps svg { display: block; width: 100%; max-height: 34rem }
.maps label { float: right; font-size: 13px; color: #555d68; cursor: pointer }
.maps span { display: inline-block; margin-right: .8rem } .maps i { display: inline-block; width: .9em; height: .9em;
  margin-right: .3em; vertical-align: -.1em; print-color-adjust: exact }
.zones path { stroke: #fff; fill-rule: evenodd; vector-effect: non-scaling-stroke }
.zones[stroke-width] path:hover { stroke: #000; stroke-width: 2 } .maps figure:has(:checked) { grid-column: 1 / -1 }
.maps figure:has(:checked) div { overflow: auto; max-height: 85vh } .maps figure:has(:checked) svg { width: 200%;
  max-height: none }
</style>"""
_DRAWING = threading.Lock()  # Matplotlib's settings are global
_LONG_CELL = 45  # characters; a table with a longer one wraps its lines


class Page:
    def __init__(self, title: str) -> None:
        self.title, self.parts = title, [f"<h1>{escape(title)}</h1>"]
        self.style = ""  # what some of the parts need beyond every page's

    def heading(self, text: str) -> None:
        self.parts.append(f"<h2>{escape(text)}</h2>")

    def text(self, text: str) -> None:
        self.parts.append(f"<p>{escape(text)}</p>")

    def facts(self, facts: Mapping[str, str]) -> None:
        """Add a list of facts, without those that have no value."""
        rows = (f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in facts.items() if value)
        self.parts.append(f"<dl>{''.join(rows)}</dl>")

    def table(self, frame: pd.DataFrame, folded_under: str | None = None, verbatim: bool = False) -> None:
        """Add a table. With `verbatim`, the headings are the user's own names."""
        prose = any(isinstance(cell, str) and len(cell) > _LONG_CELL for cell in frame.to_numpy(object).ravel())
        html = f'<div class="table{" prose" * prose}">{render(frame if verbatim else headed(frame), "html")}</div>'
        self.parts.append(
            f"<details><summary>{escape(folded_under)}</summary>{html}</details>" if folded_under else html
        )

    def figure(self, figure: "Figure", description: str) -> None:
        self.parts.append(_image(figure, description))

    def charts(self, figures: Iterable["Figure"]) -> None:
        """Add small figures with one title each, as many abreast as the screen holds."""
        images = (_image(figure, figure.axes[0].get_title(loc="left")) for figure in figures)
        self.parts.append(f'<div class="charts">{"".join(images)}</div>')

    def maps(self, figures: Iterable[str]) -> None:
        """Add what `report.maps` drew, as many abreast as the screen holds."""
        self.style = _MAP_STYLE
        self.parts.append(f'<div class="maps">{"".join(figures)}</div>')

    def render(self) -> bytes:
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        head += f'<link rel="icon" href="data:,"><title>{escape(self.title)}</title><style>{_STYLE}</style>{self.style}'
        body = "\n".join(self.parts)
        return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'.encode()


def _image(figure: "Figure", description: str) -> str:
    from matplotlib import rc_context

    image = io.BytesIO()
    # The salt gives the same bytes on every run. The browser sets the text, so glyphs that Matplotlib lacks are fine.
    settings: Any = {"svg.hashsalt": "logsum", "svg.fonttype": "none"}
    with _DRAWING, rc_context(settings), filtered_warnings("ignore", message="Glyph"):
        figure.savefig(image, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'
