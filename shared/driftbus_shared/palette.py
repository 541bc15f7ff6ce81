"""The colours of every plot and page, so that a cluster looks the same wherever it is shown.

The first seven are Masataka Okabe and Kei Ito's set for colour-blind readers, and the rest come
from Paul Tol's schemes. Colours repeat, so always show the cluster's number as well.
"""

COLOURS = (
    "#0072B2",  # blue
    "#E69F00",  # orange
    "#009E73",  # bluish green
    "#CC79A7",  # reddish purple
    "#56B4E9",  # sky blue
    "#D55E00",  # vermilion
    "#F0E442",  # yellow
    "#332288",  # indigo
    "#882255",  # wine
    "#666633",  # dark olive
)
NEUTRAL = "#DDDDDD"
"""A device that is in no cluster."""


def colour(number: int | None) -> str:
    """The colour of a cluster id, which counts from 1. None or below 0 is neutral."""
    return NEUTRAL if number is None or number < 0 else COLOURS[(number - 1) % len(COLOURS)]


def luminance(rgb: str) -> float:
    """The relative luminance of `#RRGGBB`, as WCAG 2 defines it."""
    channels = (int(rgb[at : at + 2], 16) / 255 for at in (1, 3, 5))
    red, green, blue = (
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def ink(background: str) -> str:
    """Black or white, whichever has more contrast as text on `background`."""
    shade = luminance(background) + 0.05
    return "#000000" if shade / 0.05 >= 1.05 / shade else "#FFFFFF"
