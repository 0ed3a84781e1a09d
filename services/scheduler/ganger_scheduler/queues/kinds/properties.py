"""Hadoop's properties, and the `${...}` variables in their values."""

import re
from collections.abc import Mapping

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_FILE_BYTES
from ganger_scheduler.queues.draft import invalid

PREFIX = "yarn.scheduler.capacity."
MONITOR = "yarn.resourcemanager.monitor.capacity.preemption."
MAX_SUBSTITUTIONS = 20
MAX_KEY_LENGTH = 1000

_VARIABLE = re.compile(r"\$\{([^}$ ]+)\}")
_ENVIRONMENT = re.compile(r"env\.(.+?)(?:(:?-)(.*))?", re.DOTALL)


class Properties:
    """Values by full key. The last one set wins, unless an earlier one was final."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.raw: dict[str, str] = {}
        self.warnings: list[str] = []
        self._final: set[str] = set()
        self._environment = environment or {}
        self._room = MAX_FILE_BYTES

    def set(self, key: str, value: str | None, *, final: bool = False) -> None:
        if len(key) > MAX_KEY_LENGTH:
            message = f"the key {key[:80]}... is longer than {MAX_KEY_LENGTH:,} characters"
            raise GangerError(Reason.TOO_LARGE, message)
        earlier = self.raw.get(key)
        if value and key not in self._final:
            self.raw[key] = value
        if value and earlier is not None and earlier != value:
            winner = "the one marked final" if key in self._final else "the last"
            self.warnings.append(f"{key.removeprefix(PREFIX)} is set more than once; {winner} wins")
        if final:
            self._final.add(key)

    def get(self, key: str) -> str | None:
        """A value with its variables filled in. One that is unknown or names itself stays."""
        value = self.raw.get(key)
        if value is None:
            return None
        for _ in range(MAX_SUBSTITUTIONS + 1):
            match = _VARIABLE.search(value)
            filling = self._variable(match[1]) if match else None
            if match is None or filling is None:
                return value
            if match[0] in filling:
                return self.raw[key]
            self._room -= len(filling)
            if self._room < 0:
                message = f"variables expand to more than {MAX_FILE_BYTES:,} characters"
                raise GangerError(Reason.TOO_LARGE, message)
            value = value[: match.start()] + filling + value[match.end() :]
        raise invalid(f"its variables need more than {MAX_SUBSTITUTIONS} substitutions")

    def _variable(self, name: str) -> str | None:
        if not (match := _ENVIRONMENT.fullmatch(name)):
            return self.raw.get(name)
        variable, operator, default = match.groups()
        value = self._environment.get(variable)
        return default if value is None or (operator == ":-" and not value) else value
