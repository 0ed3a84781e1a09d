"""An agent's process. It mirrors `RetryingStore`: on a full disk it goes on from memory."""

from collections import defaultdict

from tests.faults.process import Process

FULL = "the disk is full"


class AgentProcess(Process):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.fault = ""
        self._unstored = defaultdict(dict)
        self.on_crash.append(self._forget_unstored)

    def _commit(self, generation, turn):
        if not self.fault and self.clock.now >= self.disk_full_until:
            super()._commit(generation, turn)
            return
        if not self.fault:
            self.clock.log(self.name, "FAILS to commit, and goes on")
            self._audit.tally["failed commits of agents"] += 1
            self._set_fault(FULL)
            self._retry()
        for table, rows in turn.decisions.writes.items():
            self._unstored[table].update(rows)
        self._audit.committed(self, turn.decisions.writes)
        self._committing = False
        self._announce(turn)

    def _retry(self):
        if self.clock.now < self.disk_full_until:
            self.after(self.clock.span(0.25, 5), self._retry)
            return
        self.clock.log(self.name, "stores what had waited")
        for table, rows in self._unstored.items():
            merged = self.disk[table] | rows
            self.disk[table] = {key: row for key, row in merged.items() if row is not None}
        self._unstored.clear()
        self._set_fault("")

    def _set_fault(self, fault):
        self.fault = fault
        self.post(lambda core, now: core.set_fault(fault))

    def _forget_unstored(self):
        self.fault = ""
        self._unstored.clear()
