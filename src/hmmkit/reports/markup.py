"""The pieces of a page. Text is escaped here, and pictures are inert images, so no name can act as markup."""

import base64
import io
import threading
import warnings
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from hmmkit.core.errors import DataError, ModelError
from hmmkit.models.display import Grid, grid_html, printable
from hmmkit.plot.style import ANY_SIZE

# What says that a picture or a number does not exist for this model, as opposed to a fault.
NOT_APPLICABLE = (DataError, ModelError, NotImplementedError)
# Matplotlib's settings are global, so pages take turns to draw.
_DRAWING = threading.Lock()
# Text stays text, for the browser to set in any script, and the same fit gives the same bytes.
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "hmmkit", "text.usetex": False}

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word; }
h1 { margin-bottom: .3rem; } h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
p, li { margin: .35rem 0; }
nav a { margin-right: 1rem; color: #0072b2; }
.table { overflow: auto; max-height: 40rem; }
table { border-collapse: collapse; margin: .8rem 0; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e5e5e5; }
th:first-child, td:first-child, .words th, .words td { text-align: left; }
td:first-child { max-width: 22rem; }
figure { display: inline-block; vertical-align: top; margin: .8rem 1rem .4rem 0; max-width: 100%; }
img { display: block; max-width: 100%; height: auto; }
figcaption { font-size: .85rem; color: #555; width: 0; min-width: 100%; }
.warning { border-left: 4px solid #d55e00; background: #fdf1e8; padding: .4rem .8rem; }
.aside { font-size: .85rem; color: #555; }
.states { list-style: none; padding: 0; } .states li { padding-left: .7rem; border-left: .7rem solid; margin: .6rem 0; }
@media print { .table { max-height: none; } figure { break-inside: avoid; } nav { display: none; } }
"""


def text(words: Any) -> str:
    return escape(printable(words))


def paragraphs(lines: Iterable[str], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{text(line)}</p>' for line in lines)


def table(grid: Grid, kind: str = "") -> str:
    return f'<div class="table {kind}">{grid_html(grid)}</div>'


def picture(caption: str, draw: Callable[..., Any], *arguments: Any, **options: Any) -> str:
    """What `draw` puts on new axes, or a line that says why it does not apply."""
    with _DRAWING, matplotlib.style.context("default"), matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure, image = Figure(layout="constrained"), io.BytesIO()
        try:
            draw(*arguments, **options, ax=figure.add_subplot(gid=ANY_SIZE))
        except NOT_APPLICABLE as reason:
            return paragraphs([f"Not shown: {caption} ({str(reason) or 'it does not apply to this model'})"], "aside")
        # Laid out once, by hand: left to itself, saving draws the whole figure twice.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(image, format="svg", dpi=170, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    return f'<figure><img alt="{text(caption)}" src="{source}"><figcaption>{text(caption)}</figcaption></figure>'


def page(title: str, opening: str, sections: dict[str, str]) -> str:
    """The policy in its head makes a browser refuse any script and any request."""
    shown = [(at, heading, body) for at, (heading, body) in enumerate(sections.items()) if body]
    links = "".join(f'<a href="#part-{at}">{text(heading)}</a> ' for at, heading, _ in shown)
    parts = "\n".join(f'<h2 id="part-{at}">{text(heading)}</h2>\n{body}' for at, heading, body in shown)
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{text(title)}</title><style>{STYLE}</style></head>
<body><h1>{text(title)}</h1>
{opening}
<nav>{links}</nav>
{parts}
</body></html>
"""
