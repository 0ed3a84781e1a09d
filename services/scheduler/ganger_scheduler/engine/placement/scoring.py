"""The placement score: how much usable GPU a task would cost the work that tends to arrive.

A node's worth is the free GPU that a typical task could use on it, averaged over the mix of
tasks seen so far. A task goes where it lowers that worth least, so slivers of a device and GPUs
without cores beside them are made only when nothing else fits.
"""

import numpy as np

from ganger_scheduler.engine.resources.amounts import GPU, NODE_COUNTS, ONE
from ganger_scheduler.engine.resources.shapes import Shape, selects
from ganger_scheduler.engine.state.policies import NodeScorer
from ganger_scheduler.engine.state.state_table import Floats, Ints, StateTable


class UsableGpuScorer(NodeScorer):
    """Prefers the node where a task takes the least GPU that typical tasks could use."""

    def __init__(self, table: StateTable) -> None:
        super().__init__(table)
        columns, kinds = table.columns, table.kinds
        classes = [each for each in table.mix.reading if each[1].keys() <= columns.keys()]
        total = sum(count for count, _, _ in classes)
        self._weights = np.array(
            [[n / total * selects(wants, labels) for n, _, wants in classes] for labels in kinds]
        ).reshape(len(kinds), len(classes))
        self._gpus = np.array([ask[GPU] for _, ask, _ in classes], np.int64)
        self._ratios: list[tuple[int, Floats, Floats]] = []
        for name, column in columns.items():
            asked = np.array([ask.get(name, 0) for _, ask, _ in classes])
            if name != GPU and asked.any():
                ratios = self._gpus / np.maximum(asked, 1) * (asked > 0)
                self._ratios.append((column, ratios, np.where(asked > 0, 0, np.inf)))
        self._shares, self._share_of = np.unique(np.minimum(self._gpus, ONE), return_inverse=True)
        # Between equal scores the fullest node wins, which keeps empty ones for large tasks.
        emphasis = [1e-3 if name == GPU else 1e-4 for name in columns]
        scale = [2**62 if name in NODE_COUNTS else n for name, n in table.largest.items()]
        self._slack = np.array(emphasis) / np.maximum(scale, 1)
        self._known_worth: Floats = np.zeros(0)

    def _worth(self, free: Ints, devices: Ints, kinds: Ints) -> Floats:
        """In GPUs, for each row."""
        parts = devices[:, :, None]
        by_share = np.einsum("nd,nds->ns", devices, parts >= self._shares)
        usable = by_share.take(self._share_of, axis=1)
        # The GPU that the node's cores, memory and so on could keep busy with each class.
        fed = usable.astype(np.float64)
        for column, gpu_per_unit, unasked in self._ratios:
            np.minimum(fed, free[:, column, None] * gpu_per_unit + unasked, out=fed)
        value = (fed + (usable - fed) * self.table.tuning.unfed_gpu_worth) * (
            fed >= self._gpus - 0.5
        )
        worth: Floats = np.einsum("nc,nc->n", value, self._weights.take(kinds, axis=0)) / ONE
        return worth

    def _worth_now(self, rows: Ints) -> Floats:
        table = self.table
        if more := len(table.free) - len(self._known_worth):
            self._known_worth = np.concatenate([self._known_worth, np.full(more, np.nan)])
        new = rows[np.isnan(self._known_worth[rows])]
        if len(new):
            worth = self._worth(table.free[new], table.devices[new], table.kind[new])
            self._known_worth[new] = worth
        return self._known_worth[rows]

    def score(self, shape: Shape, need: Ints, rows: Ints) -> tuple[Floats, Ints | int]:
        table = self.table
        left, devices, kinds = table.free[rows] - need, table.devices[rows], table.kind[rows]
        base = self._worth_now(rows) + left @ self._slack
        if shape.device_share in (0, ONE):
            after = devices.copy()
            after[:, : shape.devices] = 0
            return base - self._worth(left, after, kinds), 0
        options = devices >= shape.device_share
        options[:, 1:] &= devices[:, 1:] != devices[:, :-1]
        rows, chosen = options.nonzero()
        after = devices[rows]
        after[np.arange(len(rows)), chosen] -= shape.device_share
        scores = np.full(devices.shape, np.inf)
        tighter = devices[rows, chosen] * (1e-5 / ONE)
        scores[rows, chosen] = base[rows] - self._worth(left[rows], after, kinds[rows]) + tighter
        every, best = np.arange(len(devices)), scores.argmin(axis=1)
        return scores[every, best], devices[every, best]
