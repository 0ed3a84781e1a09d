"""Keeps a forked child away from its parent's gRPC, whose threads it lacks and whose locks it has.

To use that gRPC hangs or crashes the child, and so does merely freeing one of its objects.
"""

import gc
import os
from weakref import WeakSet

from ganger.errors import GangerError, Reason

_channels: WeakSet[object] = WeakSet()
_used = False
_forked = False


def note_channel(channel: object) -> None:
    global _used
    _used = True
    _channels.add(channel)


def is_forked() -> bool:
    """Whether this process was forked from one that had opened a channel."""
    return _forked


def require_unforked() -> None:
    if _forked:
        raise GangerError(
            Reason.WRONG_STATE,
            "this process was forked from one that had used Ganger, and gRPC does not survive a "
            'fork: start it with multiprocessing.get_context("spawn"), use a thread, or fork '
            "before the first call",
        )


def _in_child() -> None:
    global _forked
    if _used:
        _forked = True
        # A cycle that the collector never looks at is not freed, even at exit.
        kept = list(_channels)
        kept.append(kept)
        gc.freeze()


os.register_at_fork(after_in_child=_in_child)
