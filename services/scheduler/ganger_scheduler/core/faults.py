"""How the core speaks of an exception that one item has raised."""

import traceback

from ganger.limits import MAX_REMARK
from ganger_common.core.interface import Outbox


def report(out: Outbox, what: str, error: Exception) -> str:
    """Log it with its traceback, and return the cause for the item's owner."""
    trace = "".join(traceback.format_exception(error))
    out.note("an item could not be handled", item=what[:MAX_REMARK], exception=trace)
    return f"the scheduler could not handle it: {type(error).__name__}: {error}"[:MAX_REMARK]
