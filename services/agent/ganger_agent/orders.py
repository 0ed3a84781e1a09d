"""Passes the core's orders to the runtime, but for those that need a commit that has failed."""

from collections import deque

import structlog

from ganger.v1.task_pb2 import TASK_OUTCOME_NODE_FAULT, TASK_OUTCOME_START_FAILED
from ganger_agent.runtime import Adopt, Driver, Ended, Listener, Order, Release, Start
from ganger_agent.storing import RetryingStore

log = structlog.get_logger()


class Orders:
    def __init__(self, store: RetryingStore, runtime: Driver, listener: Listener) -> None:
        self._store = store
        self._runtime = runtime
        self._listener = listener
        self._unreleased: deque[Release] = deque()

    def perform(self, order: Order) -> None:
        fault = self._store.fault
        match order:
            case Start(assignment) if fault:
                self._listener(Ended(assignment.task.id, TASK_OUTCOME_NODE_FAULT, fault))
            case Adopt(assignment) if fault:
                self._pass_on(Adopt(assignment, may_start=False))
            case Release():
                self._unreleased.append(order)
            case _:
                self._pass_on(order)
        while self._unreleased and not fault:
            self._pass_on(self._unreleased.popleft())

    def _pass_on(self, order: Order) -> None:
        """An order that a runtime fails on would otherwise end the agent, at each of its starts."""
        try:
            self._runtime.perform(order)
        except Exception as error:
            log.error("an order failed", order=type(order).__name__, exc_info=error)
            if isinstance(order, Start):
                message = f"the task cannot be run as it is: {error!r}"
                self._listener(Ended(order.assignment.task.id, TASK_OUTCOME_START_FAILED, message))
