"""Random histories, with crashes before and after commits."""

import random
from collections import Counter

import pytest

from ganger_scheduler.core.storage.tables import ABSENCES, DEMANDS, GRANTS, SLOTS
from tests.scheduler.service.builders import ALICE, HALVES, JOBS, demand, ends, node
from tests.scheduler.service.rig import Rig


class World:
    """The scheduler's peers, which keep their own state and repeat it when they dial."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rig = Rig(unused_grant_seconds=40, absent_owner_seconds=60)
        lazy = self.random.choice(["true", "false"])
        self.rig.apply(HALVES + f"preemption: {{lazy: {lazy}, grace: 10s}}")
        self.inventory = {f"n{n}": node(f"n{n}", gpus=2, last_port=20008) for n in range(3)}
        self.wanted = {JOBS: {}, ALICE: {}}
        self.ended, self.seen, self.finished = {}, {}, set()
        self.nodes, self.owners, self.asked = None, {}, 0

    def send(self, peer, **fields):
        if peer is not None:
            peer.send(commit=self.random.random() < 0.7, **fields)

    def dial(self, everybody=False):
        if everybody or self.random.random() < 0.7:
            self.nodes = self.rig.nodes(*self.inventory.values(), ended_grants=self.ended.values())
        for who, wanted in self.wanted.items():
            if everybody or self.random.random() < 0.7:
                self.owners[who] = self.rig.owner(who, *wanted.values())

    def crash(self):
        self.rig.crash(down_for=self.random.choice([0, 5]))
        self.nodes, self.owners = None, {}
        self.dial()

    def hang_up(self):
        if self.nodes is not None and self.random.random() < 0.5:
            self.nodes = self.nodes.close()
        elif JOBS in self.owners:
            self.owners.pop(JOBS).close()

    def ask(self):
        pick, self.asked = self.random.choice, self.asked + 1
        who, count = pick([JOBS, ALICE]), pick([1, 2, 3])
        shape = {"resources": {"vcores": 1, "gpu": pick([0, 0.5, 1])}, "ports": pick([0, 1])}
        new = demand(str(self.asked), count, minimum=pick([1, count]), queue=pick("ab"), **shape)
        self.wanted[who][new.id] = new
        self.send(self.owners.get(who), demands=[new])

    def change(self):
        who = self.random.choice([JOBS, ALICE])
        if self.wanted[who]:
            chosen = self.random.choice(list(self.wanted[who].values()))
            if self.random.random() < 0.5:
                chosen.attempt += 1
                self.send(self.owners.get(who), demands=[chosen])
            else:
                del self.wanted[who][chosen.id]
                self.send(self.owners.get(who), removed_demands=[chosen.id])

    def end(self):
        if self.nodes is not None:
            live = [g for g in self.nodes.active() if g.node_epoch == self.inventory[g.node].epoch]
            done = [each for each in live if self.random.random() < 0.3]
            reports = ends(self.nodes.revoked()) + ends(done, slot_done=True)
            self.ended |= {end.grant_id: end for end in reports if end.grant_id not in self.ended}
            self.send(self.nodes, ended_grants=self.ended.values())
            self.rig.commit()
            self.finished |= {slot_of(each) for each in done if each.id not in self.nodes.grants}

    def lose_node(self):
        lost = self.random.choice(list(self.inventory.values()))
        lost.epoch += 1
        self.send(self.nodes, nodes=[lost])

    def wait(self):
        self.rig.commit()
        self.rig.wait(self.random.choice([1, 4, 15]))

    def check(self):
        grants = self.nodes.grants.values() if self.nodes else ()
        ports = [port for grant in grants for port in grant.ports]
        assert len(ports) == len(set(ports))
        load = Counter()
        for grant in grants:
            load[grant.node] += grant.resources["vcores"] / 4
            load.update({(grant.node, gpu): grant.resources["gpu"] for gpu in grant.gpus})
            identity = (slot_of(grant), grant.node, list(grant.ports))
            if grant.id not in self.seen:
                assert grant.id > max(self.seen, default=0)
                assert grant.owner == "alice/" or slot_of(grant) not in self.finished
            assert self.seen.setdefault(grant.id, identity) == identity
        assert max(load.values(), default=0) <= 1


def slot_of(grant):
    return grant.demand_id, grant.attempt, grant.index


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_granted_twice_and_nothing_leaks(seed):
    world = World(seed)
    steps = [world.ask, world.end, world.wait] * 3 + [world.change, world.dial] * 2
    steps += [world.crash, world.hang_up, world.lose_node]
    for _ in range(120):
        world.random.choice(steps)()
        world.check()

    world.dial(everybody=True)
    mirrored = world.owners[JOBS].grants | world.owners[ALICE].grants
    assert world.seen and mirrored == world.nodes.grants
    world.wanted = {JOBS: {}, ALICE: {}}
    world.dial(everybody=True)
    world.nodes.send(ended_grants=ends(world.nodes.revoked()))
    assert not any(world.rig.disk.get(table) for table in (DEMANDS, SLOTS, GRANTS, ABSENCES))
