"""Heat maps of a fit on a grid."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize

from torch_offrl.randomness import Floats

TITLES = {
    "counts": "logged visits",
    "penalty": "penalty, mean over actions",
    "value_error": "learned value minus true value",
}


def draw_map(axes: Axes, name: str, cells: Floats, extent: float | None = None) -> None:
    """Terminal cells are gray. `extent` fixes the color range of the value error."""
    finite = cells[np.isfinite(cells)]
    positive = finite[finite > 0]
    norm: Normalize
    if name == "value_error":
        colors = colormaps["RdBu_r"]
        norm = CenteredNorm(halfrange=extent or np.abs(finite).max(initial=1e-9))
    else:
        colors = colormaps["Greens" if name == "counts" else "Purples"].with_extremes(under="white")
        low, high = (positive.min(), positive.max()) if len(positive) else (1, 1)
        norm = LogNorm(low / 2, high) if high > 20 * low else Normalize(0, high)
        if isinstance(norm, LogNorm):
            cells = np.where(cells == 0, low / 4, cells)
    image = axes.imshow(cells, colors.with_extremes(bad="#999999"), norm)
    axes.set(xticks=[], yticks=[], title=TITLES[name])
    axes.spines[:].set_visible(True)
    axes.figure.colorbar(image, ax=axes, shrink=0.85, extend="both" if extent else "neither")
