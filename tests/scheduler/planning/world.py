"""The core on a virtual clock, with nodes and an owner that behave, and its history in SQLite."""

import math
from collections import Counter

from ganger.v1.grant_pb2 import GRANT_STATE_REVOKED, STOP_CAUSE_OWNER
from ganger.v1.history_pb2 import History
from ganger_common.storage.store import open_store
from ganger_scheduler.core import SCHEMA
from ganger_scheduler.history import records, usage
from ganger_scheduler.history.period import Period
from tests.scheduler.service.builders import JOBS, demand, ends
from tests.scheduler.service.rig import Rig

START = 1000
"""Where a rig's clock starts."""
TEAMS = "queues: {{a: {}%, b: {}%}}\npreemption: {{grace: 10s}}\n"


class World:
    """A task works for its job's `seconds` in all, and a victim takes all its grace period."""

    def __init__(self, queues, *nodes, **settings):
        self.rig = Rig(**settings)
        self.rig.apply(queues)
        self.inventory = {each.name: each for each in nodes}
        self.wanted, self.left, self.seen = {}, {}, {}
        self.events = Counter()
        """Tasks by job, whether they started or were evicted, and when."""
        self._dial()

    def _dial(self):
        self.nodes = self.rig.nodes(*self.inventory.values())
        self.owner = self.rig.owner(JOBS, *self.wanted.values())

    def restart(self):
        self.rig.crash()
        self._dial()

    def submit(self, name, queue, count=1, gpu=1, seconds=math.inf, **fields):
        resources = {"vcores": 1, "gpu": gpu}
        self.wanted[name] = demand(name, count, resources=resources, queue=queue, **fields)
        self.left |= {(name, index): seconds for index in range(count)}
        self.owner.send(demands=[self.wanted[name]])
        self.wait(0)

    def delete(self, name):
        del self.wanted[name]
        self.owner.send(removed_demands=[name])
        self.wait(0)

    def put_node(self, node):
        self.inventory[node.name] = node
        if node.gone:
            del self.inventory[node.name]
        self.nodes.send(nodes=[node])
        self.wait(0)

    def wait(self, seconds):
        end = self.rig.now + seconds
        while True:
            self._watch()
            due = [self._end_of(grant) for grant in self.nodes.grants.values()]
            time = max(min([*due, self.rig._deadline or math.inf]), self.rig.now)
            self.rig.now = min(time, end)
            if time > end:
                return
            self._end([g for g in self.nodes.grants.values() if self._end_of(g) <= time])

    def _watch(self):
        for grant in self.nodes.grants.values():
            if grant.id not in self.seen:
                self.events[grant.demand_id, "start", self.rig.now] += 1
            revoked = grant.state == GRANT_STATE_REVOKED
            if revoked and not self.seen.get(grant.id) and grant.stop.cause != STOP_CAUSE_OWNER:
                self.events[grant.demand_id, "eviction", self.rig.now] += 1
            self.seen[grant.id] = revoked

    def _end_of(self, grant):
        if grant.state == GRANT_STATE_REVOKED:
            return grant.stop.kill_time
        return grant.create_time + self.left[grant.demand_id, grant.index]

    def _end(self, grants):
        stopped = [grant for grant in grants if grant.state == GRANT_STATE_REVOKED]
        done = [grant for grant in grants if grant.state != GRANT_STATE_REVOKED]
        for grant in stopped:
            self.left[grant.demand_id, grant.index] -= self.rig.now - grant.create_time
        for grant in done:
            del self.left[grant.demand_id, grant.index]
        self.nodes.send(ended_grants=ends(stopped) + ends(done, slot_done=True))
        for name in sorted({grant.demand_id for grant in done} - {name for name, _ in self.left}):
            del self.wanted[name]
            self.owner.send(removed_demands=[name])

    async def _ask(self, directory, question, start, end):
        snapshot = self.rig.core.snapshot(self.rig.now)
        period = Period(START + start, self.rig.now if end is None else START + end, snapshot)
        async with open_store(directory / "scheduler.db", SCHEMA) as store:
            await store.commit(self.rig.disk)
            return await question(store, period)

    async def usage(self, directory, start=0, end=None, queue="", user=""):
        found = await self._ask(directory, lambda *on: usage.usage(*on, queue, user), start, end)
        return {(entry.queue, entry.user): entry for entry in found.entries}

    async def series(self, directory, start, end, steps, resource="gpu"):
        def question(store, period):
            return usage.series(store, period, resource, (end - start) / steps, steps)

        found = await self._ask(directory, question, start, end)
        return {each.queue: list(each.amounts) for each in found.queues}

    async def history(self, directory, start=0, end=None):
        async def question(store, period):
            whole = History(start_time=period.start, end_time=period.end)
            async for part in records.parts(store, period):
                whole.MergeFrom(part)
            return whole

        return await self._ask(directory, question, start, end)
