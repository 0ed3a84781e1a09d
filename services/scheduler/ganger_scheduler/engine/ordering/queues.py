"""The order of a queue among its siblings."""

from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.queues import QueueOrder


def queue_rank(account: Account, *, borrowing: bool) -> tuple[object, ...]:
    """Lowest use over guarantee first, and queues with no guarantee last."""
    if account.parent is None or len(account.parent.children) == 1:
        return (account.partition,)
    load = account.load(with_borrowed=borrowing)
    fraction = account.fraction
    use = [round(share / fraction, 9) for share in load] if fraction else load
    priority: tuple[object, ...] = ()
    if account.parent.queue.queue_order is QueueOrder.PRIORITY_UTILIZATION:
        priority = (not fraction or max(use, default=0) >= 1, -account.queue.priority)
    return (*priority, not fraction, use, -fraction, account.order)
