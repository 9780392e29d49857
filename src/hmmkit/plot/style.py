"""What all pictures share: the palette, safe labels, legends and heat maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, PowerNorm, to_hex, to_rgb
from matplotlib.patches import Patch

from hmmkit.core.arrays import Floats
from hmmkit.models.display import printable

# The colours of Okabe and Ito, which stay apart under every common kind of colour blindness.
DISTINCT = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999")
INK, FAINT = "#222222", "#bbbbbb"
MOST_NAMED = 40
# The id of axes whose figure may take the size that suits the picture.
ANY_SIZE = "any-size"


def palette(n_states: int) -> list[str]:
    """The colour of each state. No more than eight can be told apart, so more run from dark to light in their order."""
    if n_states <= len(DISTINCT):
        return list(DISTINCT[:n_states])
    return [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 1, n_states))]


def label(name: Any, longest: int = 28) -> str:
    """A name as Matplotlib will show it literally: not as mathematics, and not hidden for a leading underscore."""
    text = printable(f"{name:g}" if isinstance(name, float) else name)
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return " " * text.startswith("_") + ((text.strip() and text) or repr(text)).replace("$", r"\$")


def ink_on(colour: Any) -> str:
    return "white" if np.dot(to_rgb(colour), (0.3, 0.59, 0.11)) < 0.5 else INK


def axes(ax: Axes | None, width: float = 6.0, height: float = 3.8) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    elif ax.get_gid() == ANY_SIZE:
        ax.figure.figure.set_size_inches(width, height)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def state_legend(ax: Axes, names: Sequence[Any], title: str = "state", alpha: float = 1.0, more: Any = ()) -> None:
    """Beside the axes, where it hides nothing. Of very many states it names a spread."""
    colours, shown = palette(len(names)), spread(len(names), 32)
    handles = [Patch(facecolor=colours[k], alpha=alpha, label=label(names[k])) for k in shown]
    side_legend(ax, [*handles, *more], title)


def side_legend(ax: Axes, handles: Any = None, title: str | None = None) -> None:
    handles = ax.get_legend_handles_labels()[0] if handles is None else handles
    many = len(handles) > 9
    ax.legend(
        handles=handles,
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.0, 1.0),
        frameon=False,
        ncols=-(-len(handles) // 17) or 1,
        fontsize="xx-small" if len(handles) > 14 else "x-small" if many else "small",
        title_fontsize="small",
        handlelength=1.2,
        columnspacing=0.8,
        labelspacing=0.3,
        borderaxespad=0.2,
        alignment="left",
    )


def spread(count: int, most: int) -> range:
    return range(0, count, -(-count // most) or 1)


def name_ticks(ax: Axes, which: str, names: Sequence[Any], most: int = MOST_NAMED) -> None:
    shown = spread(len(names), most)
    texts = [label(names[at]) for at in shown]
    style: dict[str, Any] = {"fontsize": "x-small" if len(shown) > 15 else "small"}
    if which == "x" and len(texts) * max(map(len, texts)) > 60:
        style |= {"rotation": 90} if len(texts) > 12 else {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    (ax.xaxis if which == "x" else ax.yaxis).set_ticks(shown, texts, **style)


def heat_map(
    ax: Axes, values: Floats, rows: Sequence[Any], columns: Sequence[Any], scale: str, written: Floats | None = None
) -> None:
    """Small ones carry their numbers. With `written`, those are shown while `values`, around zero, set the colour."""
    # The square root lets rare moves show beside a diagonal near one.
    norm: Any = PowerNorm(0.5, 0, np.nanmax(values) or 1) if written is None else CenteredNorm()
    colours, is_small = colormaps["Blues" if written is None else "RdBu_r"], len(rows) <= 30 and len(columns) <= 10
    if beyond := rows is columns and not is_small and 0 < (values - np.diag(values.diagonal())).max() < norm.vmax:
        # With no numbers to read, the scale is that of the moves, and staying lies off its end.
        norm.vmax, colours = (values - np.diag(values.diagonal())).max(), colours.with_extremes(over=INK)
    image = ax.imshow(values, colours, norm, aspect="auto", interpolation="nearest")
    name_ticks(ax, "x", columns)
    name_ticks(ax, "y", rows)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if not is_small:
        ax.figure.colorbar(image, ax=ax, label=scale, extend="max" if beyond else "neither")
        return
    for (row, column), value in np.ndenumerate(values if written is None else written):
        if np.isfinite(value):
            ink, size = ink_on(image.cmap(norm(values[row, column]))), "x-small" if values.size > 25 else "small"
            text = short(value) if written is None else f"{value:.4g}"
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=size)


def short(value: float) -> str:
    """Two digits, and more where those would round a probability up to one."""
    return f"{value:.4g}" if 0.99 < value < 1 else f"{value:.2g}" if value < 10 else f"{value:.3g}"
