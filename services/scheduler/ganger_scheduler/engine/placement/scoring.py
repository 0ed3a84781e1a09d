"""The placement score: how much usable GPU a task would cost the work that tends to arrive.

A node's worth is the free GPU that a typical task could use on it, averaged over the mix of
tasks seen so far. A task goes where it lowers that worth least, so slivers of a device and GPUs
without cores beside them are made only when nothing else fits.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ganger_scheduler.engine.state.amounts import GPU, ONE, Tally, add, tally
from ganger_scheduler.engine.state.shapes import Selector, Shape, selects

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

MAX_CLASSES = 128
MAX_COUNTED = 8 * MAX_CLASSES
"""Classes. When there are more, the rarer half is dropped."""
MAX_WEIGHT = 256
"""A shape with longer lists of names than this is not counted."""
STARVED_WORTH = 0.7
"""What a free GPU counts for if the node lacks the cores or memory to keep it busy too."""
MEMORY_SPAN = 20_000
"""Requests after which the older ones count half."""

ClassKey = tuple[int, float, Selector]
Class = tuple[int, dict[str, int], Selector]
"""Its count, its mean ask and its selector."""


class RequestMix:
    """How often each class of GPU task was asked for, by GPU share, cores and selector."""

    def __init__(self) -> None:
        self.counts: dict[ClassKey, int] = {}
        self.sums: defaultdict[ClassKey, Tally] = defaultdict(tally)
        self.seen = 0
        self.next_review = 0
        self.review_due = False
        """Enough has come to make new scores worth their cost."""
        self.reading: list[Class] = []
        """The commonest classes at the last review."""
        self.changed: dict[ClassKey, None] = {}
        """The classes whose figures have yet to be stored."""
        self.rewritten = False
        """All of it has yet to be stored."""

    def observe(self, shape: Shape, count: int) -> None:
        if not shape.devices or not count or shape.weight > MAX_WEIGHT:
            return
        key = (shape.devices * shape.device_share, shape.resources.get("vcores", 0), shape.selector)
        self.counts[key] = self.counts.get(key, 0) + count
        add(self.sums[key], shape.ask, count)
        self.changed[key] = None
        self.seen += 1
        if len(self.counts) > MAX_COUNTED:
            self._keep(dict(self._commonest(MAX_COUNTED // 2)))
        if self.seen % MEMORY_SPAN == 0:
            self._fade()
        if self.seen >= self.next_review:
            self.next_review = self.seen + min(self.seen // 2, MEMORY_SPAN // 8)
            self.review_due = True

    def review(self) -> None:
        self.review_due, self.rewritten = False, True
        self.reading = [
            (
                count,
                {n: total // count for n, total in self.sums[key].items()} | {GPU: key[0]},
                key[2],
            )
            for key, count in self._commonest(MAX_CLASSES)
        ]

    def label_keys(self) -> set[str]:
        return {key for *_, selector in self.counts for key, _ in selector}

    def _commonest(self, number: int) -> list[tuple[ClassKey, int]]:
        return sorted(self.counts.items(), key=lambda item: -item[1])[:number]

    def _keep(self, counts: dict[ClassKey, int]) -> None:
        self.counts, self.changed, self.rewritten = counts, {}, True
        self.sums = defaultdict(tally, {key: self.sums[key] for key in counts})

    def _fade(self) -> None:
        old = self.counts
        self._keep({key: n // 2 for key, n in old.items() if n > 1})
        for key, sums in self.sums.items():
            for name in sums:
                sums[name] = sums[name] * self.counts[key] // old[key]


class Scorer:
    """Scores node states against one reading of the mix. Lower is better."""

    def __init__(
        self,
        mix: RequestMix,
        columns: Mapping[str, int],
        kinds: Sequence[Mapping[str, str]],
        scale: Ints,
    ) -> None:
        classes = [each for each in mix.reading if each[1].keys() <= columns.keys()]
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
        self._slack = np.array(emphasis) / np.maximum(scale, 1)

    def worth(self, free: Ints, devices: Ints, kinds: Ints) -> Floats:
        """In GPUs, for each row."""
        parts = devices[:, :, None]
        by_share = np.einsum("nd,nds->ns", devices, parts >= self._shares)
        usable = by_share.take(self._share_of, axis=1)
        # The GPU that the node's cores, memory and so on could keep busy with each class.
        fed = usable.astype(np.float64)
        for column, gpu_per_unit, unasked in self._ratios:
            np.minimum(fed, free[:, column, None] * gpu_per_unit + unasked, out=fed)
        value = (fed + (usable - fed) * STARVED_WORTH) * (fed >= self._gpus - 0.5)
        worth: Floats = np.einsum("nc,nc->n", value, self._weights.take(kinds, axis=0)) / ONE
        return worth

    def score(
        self, shape: Shape, need: Ints, free: Ints, devices: Ints, kinds: Ints, worth: Floats
    ) -> tuple[Floats, Ints | int]:
        """For rows that fit the shape: the score, and the free part of the device to use.

        Each row of `devices` is in falling order.
        """
        left = free - need
        base = worth + left @ self._slack
        if shape.device_share in (0, ONE):
            after = devices.copy()
            after[:, : shape.devices] = 0
            return base - self.worth(left, after, kinds), 0
        options = devices >= shape.device_share
        options[:, 1:] &= devices[:, 1:] != devices[:, :-1]
        rows, chosen = options.nonzero()
        after = devices[rows]
        after[np.arange(len(rows)), chosen] -= shape.device_share
        scores = np.full(devices.shape, np.inf)
        tighter = devices[rows, chosen] * (1e-5 / ONE)
        scores[rows, chosen] = base[rows] - self.worth(left[rows], after, kinds[rows]) + tighter
        every, best = np.arange(len(devices)), scores.argmin(axis=1)
        return scores[every, best], devices[every, best]
