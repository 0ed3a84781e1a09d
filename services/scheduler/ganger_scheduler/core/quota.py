"""How much of the scheduler's memory one user's clients may take."""

from ganger.v1.demand_pb2 import Demand
from ganger_common.demand_checks import count_slots

# For each user and not each owner, since a user can make up any number of owners.
LIMITS = {"demands": 10_000, "slots": 200_000, "bytes of demands": 16 * 2**20}


class Quota:
    """Counts each user's demands, slots and bytes against the limits."""

    def __init__(self) -> None:
        self._held: dict[str, list[int]] = {}

    def add(self, demand: Demand) -> None:
        self._held[demand.user] = self._total(demand, +1)

    def remove(self, demand: Demand) -> None:
        self._held[demand.user] = self._total(demand, -1)
        if not any(self._held[demand.user]):
            del self._held[demand.user]

    def fault_with(self, demand: Demand, *, instead_of: Demand | None = None) -> str:
        """The limit that this demand would take its user past, or nothing."""
        freed = _size(instead_of) if instead_of is not None else (0, 0, 0)
        for what, total, less in zip(LIMITS, self._total(demand, +1), freed, strict=True):
            if total - less > LIMITS[what]:
                return (
                    f"{demand.user} may have {LIMITS[what]:,} {what} at a time: "
                    "remove the demands that are over"
                )
        return ""

    def _total(self, demand: Demand, sign: int) -> list[int]:
        held = self._held.get(demand.user, [0, 0, 0])
        return [had + sign * size for had, size in zip(held, _size(demand), strict=True)]


def _size(demand: Demand) -> tuple[int, int, int]:
    return 1, count_slots(demand), demand.ByteSize()
