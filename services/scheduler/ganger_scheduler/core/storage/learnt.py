"""Stores what the engine's placement has learnt, so that a restart changes no choice of node."""

import msgspec

from ganger_common.core.interface import Outbox, Stored
from ganger_scheduler.core.storage.tables import LEARNT
from ganger_scheduler.engine import Engine
from ganger_scheduler.engine.recovery.learnt import Key


class Learnt:
    def __init__(self, stored: Stored, out: Outbox, engine: Engine) -> None:
        self._out = out
        self._engine = engine
        self.rows: dict[Key, bytes] = {}
        for name, value in stored.rows(LEARNT):
            try:
                self.rows[msgspec.json.decode(name, type=Key)] = bytes(value)
            except (msgspec.DecodeError, TypeError):
                out.delete(LEARNT, name)

    def store(self) -> None:
        for key, value in self._engine.take_learnt(self.rows).items():
            if value == self.rows.get(key):
                continue
            name = msgspec.json.encode(key).decode()
            if value is None:
                del self.rows[key]
                self._out.delete(LEARNT, name)
            else:
                self.rows[key] = value
                self._out.put(LEARNT, name, value)

    def forget(self) -> None:
        for key in self.rows:
            self._out.delete(LEARNT, msgspec.json.encode(key).decode())
        self.rows.clear()
