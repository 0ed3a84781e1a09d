"""A core, its disk and its shell. Its turns are the real shell's, on the simulation's clock."""

from collections import defaultdict
from enum import StrEnum

from ganger.errors import GangerError, Reason
from ganger_common.core.interface import Stored
from ganger_common.core.turns import RETRY_SECONDS, Turns
from tests.faults.clock import require

MAX_IDLE_TURNS = 200


class Moment(StrEnum):
    """Where in a turn a crash can be aimed."""

    BEFORE_COMMIT = "before a commit"
    AFTER_COMMIT = "between a commit and its announcement"
    MID_ANNOUNCEMENT = "halfway through an announcement"


class Process:
    def __init__(self, clock, name, build, audit):
        self.clock = clock
        self.name = name
        self.disk = defaultdict(dict)
        self.core = None
        self.ends = {}
        """Of each open link, this side of its stream."""
        self.deadline = None
        self.start_time = None
        """When the core was last built."""
        self.heard = {}
        """When each peer's last update was taken."""
        self.turn_time, self.heard_by_turn = 0, {}
        """When the decisions now being committed were made, and `heard` as it was then."""
        self.life = 0
        """Rises with each crash."""
        self.crash_at = None
        self.disk_full_until = self.disk_slow_until = self.frozen_until = 0
        self.on_start, self.on_crash = [], []
        self.on_commit = lambda: None
        self.perform = lambda effect: None
        self._build = build
        self._audit = audit
        self._turns = Turns(self._send, lambda effect: self.perform(effect), self._log, _answer)
        self._backlog = []
        self._generation = 0

    def start(self):
        if self.core is None:
            self.clock.log(self.name, "starts")
            self._rebuild()
            self._turn(self._generation)
            for started in self.on_start:
                started()

    def crash(self, how="at once"):
        if self.core is None:
            return
        self.clock.log(self.name, "CRASHES", how)
        self._audit.tally[f"crashes {how}"] += 1
        self.core = self.crash_at = self.deadline = None
        self.life += 1
        self._generation += 1
        self.frozen_until, self._backlog = 0, []
        self._abandon()
        for crashed in self.on_crash:
            crashed()

    def freeze(self, seconds):
        self.frozen_until = self.clock.now + seconds
        self.clock.after(seconds, self._thaw, self.life)

    def after(self, seconds, action, *arguments):
        """Do something in this process, unless it dies first."""
        self.clock.after(seconds, self.do, self.life, action, arguments)

    def do(self, life, action, arguments):
        if life != self.life:
            return
        if self.frozen_until:
            self._backlog.append((action, arguments))
        else:
            action(*arguments)

    def post(self, event, *arguments):
        """Call `event(core, *arguments, now)`, without waiting for the commit."""
        self._idle_turns = 0
        if not self._woken:
            self._woken = True
            if not self._committing:
                self.after(0.01 * self.clock.random.random(), self._turn, self._generation)
        return event(self.core, *arguments, self.clock.now)

    def write(self, event, answered):
        """`answered` gets the result or the refusal once it is on disk, or None if it never is."""
        try:
            answer = self.post(event)
        except GangerError as error:
            answer = error
        self._turns.wait((answered, answer))

    def _rebuild(self):
        tables = {
            table: [rows[key] for key in sorted(rows)]
            for table, rows in self.disk.items()
            if table.resident
        }
        self.core = self._build(Stored(f"{self.name}-db", tables), self.clock.now)
        self.start_time = self.clock.now
        self._generation += 1
        self._woken = self._committing = False
        self._idle_turns = 0
        self.deadline = None

    def _abandon(self):
        self._turns.fail(GangerError(Reason.STORAGE_FAILED, "memory was ahead of the disk"))
        ends, self.ends = self.ends, {}
        for end in ends.values():
            end.abandon()

    def _thaw(self, life):
        if life == self.life:
            self.clock.log(self.name, "thaws")
            self.frozen_until, backlog, self._backlog = 0, self._backlog, []
            for action, arguments in backlog:
                self.do(life, action, arguments)

    def _ring(self, generation, deadline):
        if generation == self._generation and deadline == self.deadline:
            self.deadline = None
            self._idle_turns += 1
            self._turn(generation)

    def _turn(self, generation):
        if generation != self._generation:
            return
        if self._committing:
            self._woken = True
            return
        clock = self.clock
        turn = self._turns.begin(self.core, clock.now)
        self._woken = False
        if turn.deadline is None or turn.deadline > clock.now + 0.01:
            self._idle_turns = 0
        require(self._idle_turns < MAX_IDLE_TURNS, "a core spins", self.name)
        if not turn.decisions.writes:
            self._announce(turn)
            return
        self._committing = True
        self.turn_time, self.heard_by_turn = clock.now, self.heard.copy()
        seconds = clock.span(0.0005, 1.0 if clock.now < self.disk_slow_until else 0.01)
        self.after(seconds, self._commit, generation, turn)

    def _commit(self, generation, turn):
        clock, decisions = self.clock, turn.decisions
        moment = self.crash_at if self.crash_at and clock.chance(0.6) else None
        if moment is Moment.BEFORE_COMMIT:
            self.crash(moment)
            return
        if clock.now < self.disk_full_until:
            clock.log(self.name, "FAILS to commit")
            self._audit.tally["failed commits"] += 1
            self._abandon()
            self._rebuild()
            self._set_timer(clock.now + RETRY_SECONDS)
            return
        for table, rows in decisions.writes.items():
            stored = self.disk[table]
            for key, row in rows.items():
                if row is None:
                    stored.pop(key, None)
                else:
                    _check_fixed(table, stored.get(key, row), row)
                    stored[key] = row
        self._audit.committed(self, decisions.writes)
        self.on_commit()
        self._committing = False
        if moment is Moment.AFTER_COMMIT:
            self.crash(moment)
        elif moment is Moment.MID_ANNOUNCEMENT:
            # Each link has a writer of its own, so any of them may be the one that got no turn.
            heard = [link for link in self.ends if clock.chance(0.5)]
            decisions.messages = [each for each in decisions.messages if each[0] in heard]
            del decisions.effects[clock.random.randint(0, len(decisions.effects)) :]
            self._announce(turn)
            self.crash(moment)
        else:
            self._announce(turn)

    def _announce(self, turn):
        self._turns.finish(turn)
        self._set_timer(turn.deadline)
        if self._woken:
            self.after(0, self._turn, self._generation)

    def _send(self, link, message):
        if (end := self.ends.get(link)) is None:
            return
        if isinstance(message, GangerError):
            end.close(message)
        else:
            end.send(message)

    def _log(self, notes):
        for note in notes:
            self.clock.log(self.name, "notes", note.event, note.fields)

    def _set_timer(self, deadline):
        if deadline != self.deadline:
            self.deadline = deadline
            if deadline is not None:
                seconds = max(deadline - self.clock.now, 0) + 0.001
                self.after(seconds, self._ring, self._generation, deadline)


def _answer(waiter, fault):
    answered, answer = waiter
    answered(None if fault else answer)


def _check_fixed(table, old, new):
    """The real store would keep the old value in silence."""
    for place in map(table.columns.index, table.fixed):
        require(old[place] == new[place], "a fixed column changed", table.name, old, new)
