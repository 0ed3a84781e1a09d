"""One seed's cluster: three services and some hosts, a stormy while, and then calm."""

from collections import Counter, defaultdict
from functools import partial

from ganger.v1.scheduler_pb2 import ApplyQueueConfigRequest, QueueConfig
from ganger_common.identity import Identity, Role
from ganger_common.settings import NodesSettings, SchedulerSettings
from ganger_jobs.reconciler import core as jobs
from ganger_jobs.reconciler.lifecycle.reconcile import Rules
from ganger_nodes.core import core as nodes
from ganger_scheduler import core as scheduler
from tests.faults.audit import Audit
from tests.faults.clock import START, Clock, require
from tests.faults.host import Host
from tests.faults.leaks import check_nothing_left
from tests.faults.mishaps import Mishaps
from tests.faults.network import SILENCE_SECONDS, Route
from tests.faults.people import ADMIN, People
from tests.faults.process import Process
from tests.faults.workload import Preemption, Programs

LOST_AFTER_SECONDS = 15
PATIENCE_SECONDS = 3000
"""For all work to end, once the faults have stopped."""
_RULES = Rules(lambda submitter, uid: b"token", evaluator_wait_seconds=5, rank_wait_seconds=20)


class World:
    def __init__(self, seed, trace=None):
        self.clock = clock = Clock(seed, trace)
        self.preemption = Preemption.draw(clock)
        self.audit = audit = Audit(clock, self.preemption, LOST_AFTER_SECONDS)
        self._storm_seconds = clock.random.choice([20, 60, 120])
        self._calm_time = START + self._storm_seconds
        self._commits, self._troubles = 0, defaultdict(list)
        self.scheduler = Process(
            clock,
            "scheduler",
            partial(scheduler.SchedulerCore, settings=SchedulerSettings("")),
            audit,
        )
        settings = NodesSettings("", lost_after_seconds=LOST_AFTER_SECONDS)
        self.nodes = Process(clock, "nodes", partial(nodes.NodesCore, settings), audit)
        self.jobs = Process(clock, "jobs", lambda stored, _: jobs.JobsCore(stored, _RULES), audit)
        self.services = [self.scheduler, self.nodes, self.jobs]
        programs = Programs(clock, audit, self._calm_time)
        self.hosts = [
            Host(clock, f"n{index}", programs, audit)
            for index in range(clock.random.choice([2, 2, 2, 3]))
        ]
        self.processes = [*self.services, *(host.agent for host in self.hosts)]
        self.routes = self._lay_routes()
        self.people = People(self)
        self._mishaps = Mishaps(self)

    def run(self):
        """Raise if a promise is broken. Return a tally of what happened."""
        clock = self.clock
        clock.log("world", self.preemption, "until", self._calm_time)
        for process in self.processes:
            process.on_commit = self._count_commit
            process.start()
        config = QueueConfig(file_name="queues.yaml", text=self.preemption.queue_file())
        request = ApplyQueueConfigRequest(config=config)
        self.scheduler.post(scheduler.SchedulerCore.apply_queue_config, ADMIN, request)
        clock.run(START + 0.1)
        self._plan_storm()
        clock.run(self._calm_time)
        clock.log("world", "the faults stop")
        for process in self.processes:
            process.crash_at = None
        self._wait_for(lambda: not self.people.waiting, "a request has no answer")
        self.people.restore_nodes()
        self._wait_for(self._work_is_over, "work never ends")
        self._wait_for(self._at_rest, "the cluster never comes to rest")
        for process in self.processes:
            check_nothing_left(process, ticks=process not in (self.jobs, self.scheduler))
        self.audit.tally["jobs"] = sum(job.state is not None for job in self.audit.jobs.values())
        return self.audit.tally

    def _lay_routes(self):
        as_jobs, as_nodes = Identity("jobs", Role.SERVICE), Identity("nodes", Role.SERVICE)
        ways = [
            (self.jobs, jobs.SCHEDULER, self.scheduler, scheduler.DEMANDS, as_jobs),
            (self.jobs, jobs.NODES, self.nodes, nodes.OWNER, as_jobs),
            (self.nodes, nodes.SCHEDULER, self.scheduler, scheduler.CAPACITY, as_nodes),
        ]
        routes = [Route(*way, self.audit.tally) for way in ways]
        for host in self.hosts:
            as_agent = Identity(host.name, Role.AGENT, scope=host.name)
            route = Route(host.agent, "nodes", self.nodes, nodes.AGENT, as_agent, self.audit.tally)
            route.on_refusal = host.see_refusal
            routes.append(route)
        return routes

    def _plan_storm(self):
        """Each seed has a few kinds of trouble only, so that rare pairs of them meet often."""
        clock, people, random = self.clock, self.people, self.clock.random
        controls = [people.suspend, people.delete, people.cancel, people.replace]
        controls += [people.resize, people.drain, people.remove_node, people.change_queues]
        kinds = random.sample(self._mishaps.kinds, random.randint(2, 6))
        kinds += random.sample(controls, random.randint(0, 2))
        if clock.chance(0.1):
            kinds, self.audit.head_is_out = self._mishaps.outages_of_the_head, True
        count = random.choice([1, 1, 2, 2, 2, 2, 3, 4])
        times = [clock.now + random.random() * self._storm_seconds / 4 for _ in range(count)]
        for time in times:
            clock.at(time, people.submit)
        # Time mostly passes idly, so trouble is tied to commits, and comes in bunches.
        commit = 0
        for _ in range(random.randint(3, 10)):
            if not commit or clock.chance(0.6):
                commit = random.randint(1, 25 * count)
            self._troubles[commit].append(random.choice(kinds))
        self._commits = 0

    def _count_commit(self):
        self._commits += 1
        self.audit.tally["commits"] += 1
        for mishap in self._troubles.pop(self._commits, ()):
            seconds = self.clock.span(0.0001, 30 if self.clock.chance(0.3) else 0.01)
            self.clock.after(seconds, self._strike, mishap)

    def _strike(self, mishap):
        if self.clock.now < self._calm_time:
            self.audit.tally[mishap.__name__] += 1
            mishap()

    def _wait_for(self, condition, promise):
        while not condition():
            overdue = self.clock.now > self._calm_time + PATIENCE_SECONDS
            require(not overdue, promise, self._unfinished())
            self.clock.run(self.clock.now + 5)

    def _unfinished(self):
        return [uid for uid, job in self.audit.jobs.items() if not job.over]

    def _work_is_over(self):
        if self.people.waiting:
            return False
        self.people.resume_all()
        return not self._unfinished()

    def _at_rest(self):
        """Everybody is up and in touch, and has had the time to say all."""
        now = self.clock.now
        up = all(each.core and not each.frozen_until for each in self.processes)
        linked = all(route.steady for route in self.routes)
        if not (up and linked) or any(host.live or host.agent.fault for host in self.hosts):
            return False
        commits = self._commits
        slow = any(
            max(each.slow_until, each.flaps_until) > now - SILENCE_SECONDS for each in self.routes
        )
        self.clock.run(now + (2 * SILENCE_SECONDS if slow else 5))
        return self._commits == commits


def run_seeds(seeds):
    """Raise the first failure, with the way to replay it. Return the sum of the tallies."""
    tally = Counter()
    for seed in seeds:
        try:
            tally += World(seed).run()
        except Exception as error:
            error.add_note(f"replay it: python -m tests.faults --replay {seed}")
            raise
    return tally
