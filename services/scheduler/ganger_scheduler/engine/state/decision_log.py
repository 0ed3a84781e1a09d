"""Collects changes to grants until `advance` hands them out, each in its latest state."""

from ganger_scheduler.engine.outputs import Decisions, Grant, GrantState


class DecisionLog:
    """The grants that have changed or gone since the last `flush`."""

    def __init__(self) -> None:
        self.granted: dict[int, Grant] = {}
        self.decisions = Decisions()
        self._updated: dict[int, tuple[Grant, Grant]] = {}

    def update(self, before: Grant, after: Grant) -> None:
        if after.id in self.granted:
            self.granted[after.id] = after
        else:
            announced = self._updated.get(after.id, (before,))[0]
            self._updated[after.id] = (announced, after)

    def remove(self, grant: Grant) -> None:
        self._updated.pop(grant.id, None)
        self.granted.pop(grant.id, None)
        self.decisions.removed.append(grant)

    def flush(self) -> Decisions:
        decisions, self.decisions = self.decisions, Decisions()
        decisions.granted = list(self.granted.values())
        for announced, grant in self._updated.values():
            if grant.state is GrantState.REVOKED:
                decisions.revoked.append(grant)
            elif grant != announced:
                (decisions.marked if grant.stop else decisions.unmarked).append(grant)
        self.granted.clear()
        self._updated.clear()
        return decisions
