"""What all pictures share."""

from typing import Any

from matplotlib.axes import Axes


def prepare(ax: Axes | None, **settings: Any) -> Axes:
    """These axes or new ones, with labels and scales set."""
    if ax is None:
        import matplotlib.pyplot as plt  # only here: it picks a backend, and keeps its figures

        ax = plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
    ax.set(**settings)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes, entries: list[tuple[Any, str]], **placement: Any) -> None:
    """A legend whose labels stay as they are, whatever dollars or underscores they hold."""
    if entries:
        legend = ax.legend(
            [artist for artist, _ in entries], [" "] * len(entries), fontsize="small", **placement
        )
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set(text=label, parse_math=False)
