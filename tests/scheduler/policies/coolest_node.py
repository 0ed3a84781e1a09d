"""An example of a node scorer: the node whose label `heat` is lowest wins."""

import numpy as np

from ganger_scheduler.engine.inputs import Node
from ganger_scheduler.engine.resources.free_resources import FreeResources
from ganger_scheduler.engine.resources.shapes import Shape
from ganger_scheduler.engine.state.policies import NodeScorer
from ganger_scheduler.engine.state.state_table import Floats, Ints


class CoolestNode(NodeScorer):
    @staticmethod
    def state_key(node: Node, room: FreeResources) -> float:
        return float(node.labels.get("heat", 0))

    def score(self, shape: Shape, need: Ints, rows: Ints) -> tuple[Floats, int]:
        return np.array([self.table.keys[row] for row in rows]), 0
