"""Created queues under running work: their shares, their limits, and their coming and going."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from ganger_scheduler.engine import Demand, DemandState, Engine, GrantState, Request
from ganger_scheduler.queues import as_written, from_flat_keys
from tests.scheduler.engine import test_state_machine as machine
from tests.scheduler.engine.harness import Harness, node
from tests.scheduler.queues.configs import from_yaml


def per_user(keys="leaf_template: {}"):
    return from_yaml(f"mappings: [{{users: '*', queue: root.%user}}]\n{keys}")


def world(keys="leaf_template: {}"):
    return Harness(per_user(keys), [node("n", 8)])


def submit(world, user, count=1, name=None, **more):
    world.submit(name or user, queue="", count=count, user=user, **more)
    return world.verdicts[name or user]


def restart(world, config):
    """As the scheduler does: from a file, which has no created queue."""
    last_id, world.engine = world.engine.last_grant_id, Engine(config)
    for each in world.nodes.values():
        world.engine.put_node(each)
    world.engine.restore(world.demands.values(), world.grants.values(), last_id)


def created(world):
    return [queue.path.removeprefix("root.") for queue in world.engine.queues() if queue.created]


def test_a_newcomer_takes_its_guarantee_back():
    cluster = world()
    assert submit(cluster, "ann", 8).queue == "root.ann"
    assert len(cluster.running("ann")) == 8
    submit(cluster, "bob", 8)
    cluster.rest()
    assert (len(cluster.running("ann")), len(cluster.running("bob"))) == (4, 4)
    assert cluster.share("root.bob").guarantee == {"gpu": 4}


def test_creating_a_queue_leaves_a_claim_alone():
    cluster = world("leaf_template: 50%")
    submit(cluster, "ann", 8)
    submit(cluster, "bob", 2, gang=True)
    victims = cluster.in_state(GrantState.REVOKED)
    submit(cluster, "cy", gpu=0)
    assert cluster.engine.explain("bob").reason == "PREEMPTING"
    cluster.rest()
    assert sorted(cluster.evicted, key=lambda grant: grant.id) == victims
    assert len(victims) == len(cluster.running("bob")) == 2


def test_a_template_s_limits_bind_and_the_remedy_names_it():
    cluster = world("leaf_template: {maximum: {gpu: 4}, max_parallel_jobs: 1, max_jobs: 2}")
    submit(cluster, "ann", 8)
    why = cluster.engine.explain("ann")
    assert (len(cluster.running("ann")), why.reason) == (4, "QUEUE_MAXIMUM")
    assert why.remedy.endswith("raise `maximum` of the leaf template of root")
    submit(cluster, "ann", name="second")
    assert cluster.engine.explain("second").reason == "PARALLEL_LIMIT"
    assert submit(cluster, "ann", name="third").state is DemandState.REJECTED


def test_a_check_or_a_refusal_creates_nothing():
    cluster = world("leaf_template: {maximum: {gpu: 4}, submit: [ann]}")
    demand = Demand("j", (Request("r", 1, {"gpu": 6}),), 0, user="ann")
    verdict = cluster.engine.check_demand(demand, Counter())
    assert verdict.queue == "root.ann"
    assert "more than the maximum of queue root.ann" in verdict.warnings[0]
    assert submit(cluster, "eve").state is DemandState.FORBIDDEN
    assert created(cluster) == []


def test_like_jobs_with_other_names_are_mapped_apart():
    config = from_yaml("{mappings: [{jobs: [etl], queue: b}], queues: [default, b]}")
    engine, requests = Engine(config), (Request("r", 1, {}),)
    found = [engine.put_demand(Demand(n, requests, 0, name=n)).queue for n in ("x", "etl")]
    assert found == ["root.default", "root.b"]


def test_a_queue_goes_once_it_has_been_idle_and_makes_room_for_another():
    cluster = world("leaf_template: {}\nmax_queues: 1\nqueue_expiry: 1m")
    submit(cluster, "ann")
    assert "limit of 1 (max_queues)" in submit(cluster, "bob").message
    cluster.remove("ann")
    cluster.advance(1000)
    cluster.advance(1000)
    assert created(cluster) == ["ann"], "its task has yet to stop"
    cluster.end_revoked()
    cluster.advance()
    cluster.advance(59)
    submit(cluster, "ann", name="again")
    cluster.advance(5)
    cluster.finish("again")
    assert (created(cluster), cluster.next_time) == (["ann"], cluster.now + 60)
    cluster.advance(60)
    assert (created(cluster), cluster.next_time) == ([], None)
    assert submit(cluster, "bob").queue == "root.bob"


def test_a_queue_without_expiry_stays():
    cluster = world("leaf_template: {}\nqueue_expiry: none")
    submit(cluster, "ann")
    cluster.finish("ann")
    assert (created(cluster), cluster.next_time) == (["ann"], None)


def test_a_restart_creates_the_queues_of_the_work_that_there_is():
    cluster = world("leaf_template: {}\nmax_queues: 3")
    for user in ("idle", "stopping", "ann"):
        submit(cluster, user, 2)
    cluster.finish("idle")
    cluster.remove("stopping")
    cluster.advance()
    before = dict(cluster.grants)
    restart(cluster, per_user("leaf_template: {}\nmax_queues: 1"))
    cluster.advance()
    assert (created(cluster), cluster.grants) == (["ann", "stopping"], before)
    cluster.rest()
    assert created(cluster) == ["ann"]


def test_a_new_file_changes_lists_or_cannot_drop_a_busy_queue(refusal):
    cluster = world()
    submit(cluster, "ann", 8)
    submit(cluster, "bob", gpu=0)
    cluster.finish("bob")
    assert "root.ann" in refusal(cluster.engine.reconfigure, from_yaml("queues: [x]")).message
    cluster.engine.reconfigure(per_user("leaf_template: {maximum: 25%}"))
    assert cluster.share("root.ann").maximum == {"gpu": 2}
    cluster.engine.reconfigure(from_yaml("queues: [ann, bob]"))
    cluster.finish("ann")
    cluster.rest()
    assert [queue.path for queue in cluster.engine.queues()] == ["root", "root.ann", "root.bob"]


@pytest.mark.parametrize(
    ("capacity", "gpus"), [("{gpu: 2, vcores: 1w}", 2), ("{gpu: 75%, vcores: 1w}", 6)]
)
def test_a_vector_s_guarantee_is_taken_back(capacity, gpus):
    cluster = Harness(from_yaml(f"queues: {{a: {{capacity: {capacity}}}, b: {{}}}}"), [node("n")])
    cluster.submit("borrower", "b", 8)
    cluster.submit("owner", "a", 8)
    cluster.rest()
    assert len(cluster.running("owner")) == gpus


def random_config(rng):
    flexible, legacy = "root.p.auto-queue-creation-v2", "root.q.leaf-queue-template"
    keys = {
        "root.queues": "p,q",
        "root.p.queues": "a",
        "root.p.a.capacity": "2w",
        "root.p.capacity": rng.choice(["1w", "[gpu=2,vcores=40%,memory=1w]"]),
        "root.q.capacity": "1w",
        "root.p.accessible-node-labels.x.capacity": "100",
        "root.q.auto-create-child-queue.enabled": True,
        "auto-queue-creation-v2.queue-expiration-time": rng.choice([0, 10, 300]),
        "non-exclusive-node-labels": rng.choice(["", "x"]),
        "lazy-preemption-enabled": rng.random() < 0.3,
        f"{legacy}.capacity": 60,
        f"{legacy}.user-limit-factor": rng.choice([1, -1]),
        f"{flexible}.enabled": True,
        f"{flexible}.max-queues": rng.choice([2, 9]),
        f"{flexible}.template.maximum-capacity": rng.choice([50, 100]),
        f"{flexible}.template.max-parallel-apps": rng.choice([1, -1]),
        f"{flexible}.leaf-template.minimum-user-limit-percent": rng.choice([50, 100]),
    }
    return from_flat_keys(keys)


class Creating(machine.Scheduling):
    """The scheduling laws, while queues come and go."""

    @initialize(rng=machine.dice, signal=st.booleans())
    def start(self, rng, signal):
        nodes = [machine.random_node(rng, f"n{number}") for number in range(rng.randint(1, 4))]
        self.world, self.count = Harness(random_config(rng), nodes, signal), 0
        self.submit(rng)

    def advance(self, seconds=0):
        # A queue that expires at once is removed by a second call at the same time.
        decisions = self.world.advance(seconds)
        machine.laws.check_new_grants(self.world, decisions.granted)
        machine.laws.check_gangs(self.world)
        machine.laws.check_books(self.world)

    @rule(rng=machine.dice)
    def submit(self, rng):
        for _ in range(rng.randint(1, 3)):
            self.count += 1
            demand = machine.random_demand(rng, f"j{self.count}", self.world.now)
            queue = rng.choice(["p.a", "p.b", "p.c", "p.g.x", "p.g.y", "q.x", "q.y"])
            self.world.put(replace(demand, queue=queue))
        self.advance()

    @rule(rng=machine.dice)
    def reconfigure(self, rng):
        self.world.engine.reconfigure(random_config(rng))
        self.advance()

    @rule()
    def restart(self):
        restart(self.world, as_written(self.world.engine.config))
        self.advance()

    @rule()
    def come_to_rest(self):
        self.world.rest(self.advance)
        assert {q.path for q in self.world.engine.queues() if q.created and q.leaf} <= self.busy()
        super().come_to_rest()

    @invariant()
    def all_work_has_its_queue(self):
        assert self.busy() <= self.world.engine.config.queues.keys()

    def busy(self):
        waiting = {stored.verdict.queue for stored in self.world.demands.values()}
        return waiting | {grant.queue for grant in self.world.grants.values()}


TestCreating = Creating.TestCase
TestCreating.settings = machine.TestScheduling.settings
