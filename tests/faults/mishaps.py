"""All that goes wrong. Each mishap mends itself after a time."""

from ganger_agent.core import AgentCore
from tests.faults.network import SILENCE_SECONDS
from tests.faults.process import Moment


class Mishaps:
    def __init__(self, world):
        self._world = world
        self._clock = world.clock
        self._choose = world.clock.random.choice
        self._off_until = {}
        for process in world.processes:
            process.on_crash.append(lambda process=process: self._restart(process))

    @property
    def kinds(self):
        return [
            *[self.crash, self.aim_crash] * 2,
            *(self.fill_disk, self.fill_hosts_disk, self.slow_disk, self.freeze),
            *(self.drop, self.flap, self.delay, self.repeat, self.partition, self.cut_off_host),
            *(self.reboot, self.kill_keeper, self.fail_launches, self.shut_down_agent),
            *(self.cut_off_host_until_an_outage, self.crash_and_remove_agent),
            *self.outages_of_the_head,
        ]

    @property
    def outages_of_the_head(self):
        return [self.stop_services, self.cut_off_head, self.reboot_head]

    def stop_services(self):
        """The head's host stays up, and refuses connections."""
        until = self._until("the services are down", 5, 200)
        for service in self._world.services:
            self._off_until[service] = until
            service.crash()

    def cut_off_head(self):
        self._cut_agents(self._until("the head is cut off", 5, 200))

    def reboot_head(self):
        self._cut_agents(self._until("the head is off", 5, 200))
        self.stop_services()

    def _cut_agents(self, until):
        for host in self._world.hosts:
            [route] = self._routes_of(host.agent)
            route.cut(until - self._clock.now)

    def crash(self):
        self._process().crash()

    def aim_crash(self):
        self._process().crash_at = self._choose(list(Moment))

    def fill_disk(self):
        self._process().disk_full_until = self._until("the disk is full", 0.05, 3)

    def fill_hosts_disk(self):
        self._host().agent.disk_full_until = self._until("a host's disk is full", 0.5, 40)

    def slow_disk(self):
        self._process().disk_slow_until = self._until("a disk is slow", 1, 30)

    def freeze(self):
        process = self._process()
        if process.core is None or process.frozen_until:
            return
        seconds = self._clock.span(0.5, 4 * SILENCE_SECONDS)
        self._clock.log(process.name, "FREEZES for", seconds)
        process.freeze(seconds)
        if seconds > SILENCE_SECONDS / 2:
            for route in self._routes_of(process):
                route.drop(silent=True)

    def drop(self):
        route = self._choose(self._world.routes)
        self._clock.log("network", "DROPS", route.name)
        route.drop()

    def flap(self):
        route = self._choose(self._world.routes)
        route.flaps_until = self._until(f"{route.name} flaps", 5, 40)
        route.drop()

    def delay(self):
        route = self._choose(self._world.routes)
        route.slow_until = self._until(f"{route.name} is slow", 1, 40)

    def repeat(self):
        until = self._until("updates are repeated", 5, 40)
        for route in self._world.routes:
            route.repeats_until = until

    def partition(self):
        route = self._choose(self._world.routes)
        route.cut(self._until(f"{route.name} is cut", 1, 60) - self._clock.now)

    def cut_off_host(self):
        [route] = self._routes_of(self._host().agent)
        route.cut(self._until(f"{route.name} is cut", 25, 100) - self._clock.now)

    def cut_off_host_until_an_outage(self):
        """The host is given up, and comes back to a head that cannot tell it so."""
        [route] = self._routes_of(self._world.hosts[0].agent)
        route.cut(self._until(f"{route.name} is cut", 45, 60) - self._clock.now)
        self._clock.at(route.cut_until - 1, self.stop_services)

    def crash_and_remove_agent(self):
        host = self._host()
        self._off_until[host.agent] = self._until(f"the agent of {host.name} is down", 5, 40)
        host.agent.crash()
        self._clock.after(self._clock.span(0.1, 5), self._world.people.remove_node, host.name)

    def reboot(self):
        host = self._host()
        self._off_until[host.agent] = self._until(f"{host.name} is off", 2, 80)
        [route] = self._routes_of(host.agent)
        route.drop(silent=True)
        host.lose_power()

    def kill_keeper(self):
        if runs := [run for host in self._world.hosts for run in host.live.values()]:
            run = self._choose(runs)
            self._clock.log(run.host.name, "LOSES the keeper of", run.id)
            run.host.kill_keeper(run)

    def fail_launches(self):
        host = self._host()
        host.faulty_until = self._until(f"launches fail on {host.name}", 0.5, 10)

    def shut_down_agent(self):
        agent = self._host().agent
        if agent.core is not None and not agent.frozen_until:
            self._clock.log(agent.name, "LEAVES")
            self._world.audit.left.add(agent.name)
            agent.post(AgentCore.leave)

    def _restart(self, process):
        clock = self._clock
        seconds = clock.span(0.05, 3) if clock.chance(0.7) else clock.span(5, 80)
        clock.after(seconds, self._start, process)

    def _start(self, process):
        if (off_until := self._off_until.get(process, 0)) > self._clock.now:
            self._clock.at(off_until, self._start, process)
        else:
            process.start()

    def _until(self, what, shortest, longest):
        seconds = self._clock.span(shortest, longest)
        self._clock.log("FAULT", what, "for", seconds)
        return self._clock.now + seconds

    def _process(self):
        return self._choose([*self._world.services, self._host().agent])

    def _host(self):
        """Mostly the first, which the scheduler also fills first."""
        return self._choose([self._world.hosts[0], *self._world.hosts])

    def _routes_of(self, process):
        return [route for route in self._world.routes if process in (route.dialler, route.server)]
