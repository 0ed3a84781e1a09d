"""The core alone, on a virtual clock and a disk in memory."""

from ganger.errors import GangerError
from ganger.v1.scheduler_pb2 import CapacityUpdate, ExplainDemandRequest, OwnerUpdate
from ganger.v1.stream_pb2 import Frame
from ganger_common.core.interface import Link, Stored
from ganger_common.settings import SchedulerSettings
from ganger_scheduler.core import CAPACITY, DEMANDS, SchedulerCore
from tests.scheduler.service.builders import ADMIN, JOBS, NODES, Mirror, queue_file


class Peer(Mirror):
    def __init__(self, rig, link, kind):
        super().__init__()
        self.link = link
        self._rig, self._kind = rig, kind

    def send(self, commit=True, **fields):
        self._rig.core.received(self.link, self._kind(**fields), self._rig.now)
        if commit:
            self._rig.commit()

    def close(self):
        self._rig.core.closed(self.link, self._rig.now)
        self._rig.commit()


class Rig:
    def __init__(self, database_id="scheduler-db", **settings):
        self.now = 1000.0
        self.disk = {}
        self._database_id = database_id
        self._settings = SchedulerSettings("", **settings)
        self.crash()

    def crash(self, down_for=0):
        """Lose all that was not committed, and every stream."""
        self.now += down_for
        tables = {table: sorted(rows.values()) for table, rows in self.disk.items()}
        self.core = SchedulerCore(Stored(self._database_id, tables), self.now, self._settings)
        self._peers = {}
        self.commit()

    def commit(self):
        self._deadline = self.core.advance(self.now)
        decisions = self.core.out.take()
        due = self._deadline is not None and self._deadline <= self.now
        assert decisions.writes or not due, "the shell would spin"
        for table, rows in decisions.writes.items():
            merged = self.disk.get(table, {}) | rows
            self.disk[table] = {key: row for key, row in merged.items() if row is not None}
        for link, message in decisions.messages:
            if not isinstance(message, GangerError):
                self._peers[link].take(message)
        if due:
            self.commit()

    def wait(self, seconds):
        """Pass time, waking the core only when it has asked to be woken."""
        end = self.now + seconds
        while self._deadline is not None and self._deadline <= end:
            self.now = self._deadline
            self.commit()
        self.now = end

    def owner(self, who=JOBS, *demands, **fields):
        return self._dial(Link(DEMANDS, who), OwnerUpdate, demands=demands, **fields)

    def nodes(self, *nodes, **fields):
        return self._dial(Link(CAPACITY, NODES), CapacityUpdate, nodes=nodes, **fields)

    def _dial(self, link, kind, **fields):
        peer = self._peers[link] = Peer(self, link, kind)
        peer.send(frame=Frame(snapshot=True), **fields)
        return peer

    def apply(self, text):
        self.core.apply_queue_config(ADMIN, queue_file(text), self.now)
        self.commit()

    def explain(self, demand_id, who=JOBS):
        return self.core.explain(who, ExplainDemandRequest(demand_id=demand_id))

    def reason(self, demand_id, who=JOBS):
        return self.explain(demand_id, who).reason
