"""Plays cases against a real cluster, beside a neighbour, and looks for what they break."""

import asyncio
import json
import random
import re
import time
import traceback
from collections import Counter
from pathlib import Path

import ganger
from ganger.errors import GangerError, Reason
from ganger_common.identity import Role
from tests.cluster import LocalCluster
from tests.extremes import documents, hosts
from tests.extremes.cases import USER, Cases
from tests.extremes.neighbour import Neighbour

PROCESSES = ("scheduler", "nodes", "jobs", "agent-0")
CASES_PER_ROUND = 60
ROUNDS_PER_RESTART = 4
_FAULTY_REASONS = (Reason.INTERNAL, Reason.STORAGE_FAILED, Reason.UNREACHABLE)
_BAD_LINE = re.compile(r'Traceback|"level": ?"(error|critical)"|cannot be read|given up')


class Trial:
    def __init__(self, directory, seed, trace=lambda line: None):
        queues = Path(directory) / "queues.yaml"
        queues.write_text(json.dumps(documents.plain_queues()))
        size = {"vcores": 16, "memory": 16384, "gpu": 4, "calm": 8}
        self._cluster = LocalCluster(Path(directory) / "cluster", 1, size, queues)
        self._seed, self._trace = seed, trace
        self._read = Counter()
        self.faults, self.tally = [], Counter()
        self.peak_mib = Counter()
        self.neighbour_seconds = []

    def run(self, seconds, first=0):
        cluster = self._cluster.start()
        try:
            self._pids = {name: cluster.pid(name) for name in PROCESSES}
            self._neighbour = neighbour = Neighbour(self._config("daemon"))
            neighbour.start()
            try:
                asyncio.run(self._play(time.monotonic() + seconds, first))
            finally:
                neighbour.finish()
            self.neighbour_seconds = neighbour.seconds
            self._inspect("at the end")
        finally:
            cluster.stop()
        return self

    def _config(self, user, **token):
        return ganger.ClientConfig.load(self._cluster.config_for(user, lifetime=10**6, **token))

    async def _play(self, end, number):
        agent = hosts.OddAgent(self._config("odd", role=Role.AGENT, scope="odd*"), self._seed)
        reporting = asyncio.create_task(agent.run())
        self._agent = agent
        async with (
            ganger.AsyncClient(self._config(USER)) as user,
            ganger.AsyncClient(self._cluster.config) as admin,
        ):
            cases = Cases(user, admin, agent)
            while len(await admin.list_nodes()) <= len(hosts.NAMES):
                await asyncio.sleep(0.02)
            while time.monotonic() < end and len(self.faults) < 20 and not reporting.done():
                await self._case(cases, number)
                if not (number := number + 1) % CASES_PER_ROUND:
                    await self._end_round(cases, number // CASES_PER_ROUND)
            await self._end_round(cases, None)
        reporting.result() if reporting.done() else reporting.cancel()

    async def _case(self, cases, number):
        rng = random.Random(f"{self._seed}/{number}")
        case, began, fault = cases.choose(rng), time.monotonic(), ""
        try:
            await case(rng)
            outcome, cause = "accepted", ""
        except GangerError as error:
            outcome, cause = "refused", f": {error.message!r:.150}"
            fault = f"{error.reason}: {error}" * (error.reason in _FAULTY_REASONS)
        except Exception:
            outcome, cause, fault = "crashed", "", traceback.format_exc()
        self.tally[f"{case.__name__} {outcome}"] += 1
        where = f"case {number}, {case.__name__} ({cases.note:.300})"
        self._trace(f"{time.monotonic() - began:6.2f} s {outcome:8} {where}{cause}")
        self._found(where, fault)
        self._inspect(where)

    async def _end_round(self, cases, number):
        where, began = f"after round {number}", time.monotonic()
        if number and not number % ROUNDS_PER_RESTART:
            await self._restart(PROCESSES[number // ROUNDS_PER_RESTART % len(PROCESSES)])
        try:
            await cases.look_round()
            await cases.clear_up()
        except GangerError as error:
            self._found(where, f"an admin's call: {error.reason}: {error}")
        self._trace(f"{time.monotonic() - began:6.2f} s {where}, MiB: {dict(self.peak_mib)}")
        self._inspect(where)

    async def _restart(self, name):
        """Whatever has been accepted has to be good to start from."""
        self._inspect(f"before {name} is restarted")
        await asyncio.to_thread(self._cluster.restart, name)
        self._pids[name] = self._cluster.pid(name)
        self.tally["restarts"] += 1
        served = len(self._neighbour.seconds)
        while len(self._neighbour.seconds) < served + 2:
            await asyncio.sleep(0.05)
        self._agent.closures.clear()
        self._inspect(f"as {name} was restarted", streams_may_close=True)

    def _inspect(self, where, streams_may_close=False):
        while self._neighbour.faults:
            self._found(where, self._neighbour.faults.pop())
        while self._agent.closures:
            self._found(where, f"the stream of many nodes was closed: {self._agent.closures.pop()}")
        for name in PROCESSES:
            if (pid := self._cluster.pid(name)) != self._pids[name]:
                self._pids[name] = pid
                self._found(where, f"{name} has died")
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                self.peak_mib[name] = max(self.peak_mib[name], int(peak[1]) // 1024)
            for line in self._new_lines(name):
                closed = '"stream closed"' in line and not streams_may_close
                if closed or _BAD_LINE.search(line):
                    self._found(where, f"{name} logged {line[-2500:]}")

    def _new_lines(self, name):
        path = self._cluster.directory / "logs" / f"{name}.log"
        with path.open("rb") as log:
            log.seek(self._read[name] if self._read[name] <= path.stat().st_size else 0)
            lines = log.read().decode(errors="replace").splitlines()
            self._read[name] = log.tell()
        return lines

    def _found(self, where, fault):
        if fault:
            self.faults.append(f"{where}: {fault}")
            self._trace(f"FAULT {self.faults[-1]}")
