"""Streams as `ganger_common.rpc.streams` carries them: in order, for as long as they last."""

from collections import deque

from ganger.errors import GangerError, Reason
from ganger.limits import KEEPALIVE_SECONDS
from ganger_common.core.interface import Link
from ganger_common.rpc.streams import MAX_REDIAL_SECONDS
from tests.faults.clock import require

SILENCE_SECONDS = 2 * KEEPALIVE_SECONDS
"""The longest that an end can take a dead stream for a live one."""


class End:
    """One process's end of a stream."""

    def __init__(self, route, process, link):
        self.process = process
        self.link = link
        self.peer = None
        self.open = True
        self.broken = False
        """Nothing that is sent from now on will arrive."""
        self._route = route
        self._clock = process.clock
        self._life = process.life
        self._incoming = deque()
        self._arrival_time = 0
        process.ends[link] = self

    def send(self, update):
        clock, route = self._clock, self._route
        if not self.open or self.broken:
            return
        packet = type(update), update.SerializeToString()
        self.peer._expect(packet)
        if clock.now < route.repeats_until and clock.chance(0.3):
            route.tally["repeated updates"] += 1
            self.peer._expect(packet)

    def close(self, error=None):
        """Hang up. The peer hears of it after all that was sent before."""
        if self.open:
            self._clock.log(self.process.name, "closes", self._route.name, error or "")
            self._shut()
            if not self.broken:
                self.peer._expect(None)
            self.process.after(0, self._tell_core)

    def abandon(self):
        """The core is gone. Of what it sent, the start may still arrive."""
        if self.open:
            self._shut()
            if not self.broken:
                self.peer._lose_some()
                self.peer._expect(None)

    def sever(self, notice_seconds):
        """The stream breaks, and this end finds out after a time."""
        if not self.broken:
            self.broken = True
            self._lose_some()
            self._clock.after(notice_seconds, self.process.do, self._life, self.close, ())

    def stall(self, seconds):
        """Nothing arrives here for a time."""
        self._arrival_time = max(self._arrival_time, self._clock.now + seconds)

    def _shut(self):
        self.open = False
        self._route.closed(self)

    def _tell_core(self):
        if self.process.ends.pop(self.link, None) is not None:
            self.process.post(type(self.process.core).closed, self.link)

    def _lose_some(self):
        for _ in range(self._clock.random.randint(0, len(self._incoming))):
            self._incoming.pop()

    def _expect(self, packet):
        clock = self._clock
        longest = SILENCE_SECONDS / 2 if clock.now < self._route.slow_until else 0.005
        self._arrival_time = max(self._arrival_time, clock.now + clock.span(0.0002, longest))
        self._incoming.append(packet)
        clock.at(self._arrival_time, self.process.do, self._life, self._receive, ())

    def _receive(self):
        if not self.open or not self._incoming:
            return
        if (packet := self._incoming.popleft()) is None:
            self.close()
            return
        update, process = packet[0].FromString(packet[1]), self.process
        if self._clock.trace:
            self._clock.log(process.name, f"<- {self.peer.process.name}", _brief(update))
        try:
            process.post(type(process.core).received, self.link, update)
            process.heard[self.peer.process.name] = self._clock.now
        except GangerError as error:
            require(error.reason is Reason.FENCED, "an honest peer was refused", error)
            self.close(error)


class Route:
    """A process that keeps dialling another."""

    def __init__(self, dialler, kind, server, server_kind, caller, tally):
        self.name = f"{dialler.name}->{server.name}"
        self.dialler, self.server = dialler, server
        self.tally = tally
        self.cut_until = self.flaps_until = self.slow_until = self.repeats_until = 0
        self.on_refusal = lambda: None
        self.streams = []
        """Pairs of ends, of which one at least is open."""
        self._clock = dialler.clock
        self._kind, self._server_kind, self._caller = kind, server_kind, caller
        self._delay = self._dial_time = 0
        dialler.on_start.append(self._dial)

    @property
    def steady(self):
        """There is one stream, and it is sound."""
        ends = [end for stream in self.streams for end in stream]
        return len(ends) == 2 and all(end.open and not end.broken for end in ends)

    def drop(self, silent=False):
        """Break the streams. If `silent`, no end is told, and each has to time out."""
        clock = self._clock
        for stream in list(self.streams):
            for end in stream:
                shortest = KEEPALIVE_SECONDS if silent else 0.001
                end.sever(clock.span(shortest, SILENCE_SECONDS))

    def cut(self, seconds):
        self.cut_until = max(self.cut_until, self._clock.now + seconds)
        self.drop(silent=True)

    def closed(self, end):
        self.streams = [pair for pair in self.streams if pair[0].open or pair[1].open]
        if end.process is self.dialler and self.dialler.core is not None:
            if self._clock.now - self._dial_time > 2 * MAX_REDIAL_SECONDS:
                self._delay = 0
            self._redial()

    def _redial(self):
        self._delay = min(max(2 * self._delay, 0.02), MAX_REDIAL_SECONDS)
        self.dialler.after(self._delay, self._dial)

    def _dial(self):
        clock, server = self._clock, self.server
        if server.core is None and clock.now >= self.cut_until:
            self.on_refusal()
        if server.core is None or server.frozen_until or clock.now < self.cut_until:
            self._redial()
            return
        clock.log(self.dialler.name, "dials", server.name)
        self._dial_time = clock.now
        near = End(self, self.dialler, Link(self._kind))
        far = End(self, server, Link(self._server_kind, self._caller))
        near.peer, far.peer = far, near
        self.streams.append((near, far))
        if clock.now < self.flaps_until and clock.chance(0.6):
            # The snapshot of this stream may well arrive after that of the next.
            far.stall(clock.span(0.01, SILENCE_SECONDS / 2))
            clock.after(clock.span(0.01, 1), near.sever, 0)
            clock.after(SILENCE_SECONDS / 2, far.sever, clock.span(0.001, SILENCE_SECONDS / 2))
        self.dialler.post(type(self.dialler.core).dialled, near.link)


def _brief(update):
    """A copy without the commands and variables of tasks, which would drown the rest."""
    copy = type(update).FromString(update.SerializeToString())
    tasks = [each.task for each in getattr(copy, "assignments", ())]
    for task in (*tasks, *getattr(copy, "tasks", ())):
        for field in ("containers", "files"):
            if hasattr(task, field):
                task.ClearField(field)
    return copy
