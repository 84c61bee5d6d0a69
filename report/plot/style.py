"""What the pictures share."""

from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from ...inference.text import plain

#: Okabe and Ito's colours, which stay distinct under every common kind of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX"
GREY = "#999999"


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: object, limit: int = 28) -> str:
    """A user's label, which matplotlib must not read as mathematics, nor hide for its leading underscore."""
    shown = plain(label)
    shown = shown if len(shown) <= limit else shown[: limit - 1] + "…"
    return " " * shown.startswith("_") + shown.replace("$", r"\$")
