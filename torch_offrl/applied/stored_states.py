"""The logged states that policies of formats 1 and 2 hold, and that must go no further."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # which loads scipy.spatial when it is first used
from numpy.typing import NDArray

from torch_offrl.applied.support import MAX_SAMPLES, Clusters
from torch_offrl.errors import InputError
from torch_offrl.randomness import Floats

POINTS = "near/points"
_ARRAYS = (POINTS, "near/actions", "near/radius")
_MOST_STORED = 20_000


class StoredStates:
    """From all the `arrays` of such a policy."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.arrays, self.actions = arrays, len(arrays["action_counts"])
        self.points, self.taken, self.radius = (arrays[name] for name in _ARRAYS)

    def samples(self, points: Floats) -> Floats:
        """[N, A] how many of the stored states, up to 30, took each action within the radius."""
        counts, nearest = np.zeros((len(points), self.actions)), range(1, MAX_SAMPLES + 1)
        for action, tree in self._trees.items():
            distances, _ = tree.query(points, nearest, distance_upper_bound=float(self.radius))
            counts[:, action] = np.isfinite(distances).sum(1)
        return counts

    def replaced_by_clusters(self) -> dict[str, NDArray[Any]]:
        """The policy's arrays, as they may be saved."""
        self.refuse_states_as_cells()
        counts, owners = np.eye(self.actions)[self.taken], np.arange(len(self.points))
        clusters = Clusters.of_points(self.points, counts, owners, float(self.radius))
        return {n: a for n, a in self.arrays.items() if n not in _ARRAYS} | clusters.arrays()

    def refuse_states_as_cells(self) -> None:
        """A k-means cell could hold a single state, which is then its center, and cannot go."""
        name = next((name for name in self.arrays if name.endswith(".cells.centers")), None)
        if name is None:
            return
        moment = name.removesuffix("centers") + "standardize."
        center, spread = (self.arrays[moment + part][0] for part in ("center", "spread"))
        states = (self.points - center) / spread
        is_sample = len(states) == _MOST_STORED  # so there is no telling
        if is_sample or any((abs(states - c).max(1) < 1e-5).any() for c in self.arrays[name][0]):
            raise InputError(
                "this policy is from an earlier release, and may need single logged states to "
                "act; it still predicts, but fit it again to save or export it"
            )

    @cached_property
    def _trees(self) -> "dict[int, scipy.spatial.KDTree]":
        return {
            int(action): scipy.spatial.KDTree(self.points[self.taken == action])
            for action in np.unique(self.taken)
        }
