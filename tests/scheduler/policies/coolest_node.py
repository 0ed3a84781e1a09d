"""An example of a node scorer: the node whose label `heat` is lowest wins."""

import numpy as np

from ganger_scheduler.engine.state.policies import NodeScorer


class CoolestNode(NodeScorer):
    @staticmethod
    def state_key(node, room):
        return float(node.labels.get("heat", 0))

    def score(self, shape, need, rows):
        return np.array([self.table.keys[row] for row in rows]), 0
