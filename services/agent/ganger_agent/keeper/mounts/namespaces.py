"""What one task's containers see of the host's files: their volumes, and their scripts.

A container's mount namespace is made once, by a child that then exits, and the keeper holds it.
The container, its restarts, its hook and `exec` all enter that one, and stay the keeper's children.
"""

# ruff: noqa: PTH108
import array  # noqa: F401  socket.send_fds imports it, by then where nothing may be loaded.
import contextlib
import json
import os
import signal
import socket
from typing import NoReturn

from ganger_agent.keeper.mounts.preparation import Preparation
from ganger_agent.keeper.spawn import StartError, node_fault
from ganger_agent.keeper.system.mounting import Rights
from ganger_agent.keeper.wire import Message

_KINDS = ("users", "memory", "mounts")


class Namespaces:
    """Makes the mount namespaces of one task's containers, and holds them open."""

    def __init__(self, plan: Message) -> None:
        self._plan = plan
        self._shared: dict[str, int] = {}
        self._held: list[int] = []
        self._copies: list[tuple[Message | None, list[str]]] = []

    def prepare(self, program: Message) -> None:
        """Give a program that has "mounts" its "namespaces" instead. Raises StartError."""
        if "mounts" not in program:
            return
        outcome, descriptors = self._in_a_child(program)
        self._held += descriptors
        if outcome.get("copies"):
            self._copies.append((program.get("account", self._plan["account"]), outcome["copies"]))
        if "error" in outcome:
            raise StartError(*outcome["error"])
        self._shared |= dict(zip(outcome["namespaces"], descriptors, strict=True))
        if "mounts" in self._shared:
            users = [self._shared["users"]] if "users" in self._shared else []
            program["namespaces"] = [*users, self._shared.pop("mounts")]
            program["confined"] = outcome["confined"]
        command = program["command"]
        for argument, offset, text in sorted(outcome["insertions"], reverse=True):
            command[argument] = command[argument][:offset] + text + command[argument][offset:]
        del program["mounts"], program["scripts"]

    def close(self) -> None:
        while self._held:
            os.close(self._held.pop())
        while self._copies:
            with contextlib.suppress(OSError):
                _remove(*self._copies.pop())

    def _in_a_child(self, program: Message) -> tuple[Message, list[int]]:
        with node_fault("the node cannot start a process"):
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    if (pid := os.fork()) == 0:
                        self._prepare_and_exit(program, theirs)
                start, descriptors, _, _ = socket.recv_fds(ours, 1, len(_KINDS))
                with ours.makefile("rb") as rest:
                    answer = start + rest.read()
            os.waitpid(pid, 0)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if not answer.endswith(b"\n"):
            return {"error": ["the process that set up its mounts was killed"]}, descriptors
        return json.loads(answer), descriptors

    def _prepare_and_exit(self, program: Message, keeper: socket.socket) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            preparation = Preparation(self._plan, program, self._shared)
            outcome, made = preparation.outcome, preparation.namespaces
            try:
                preparation.run()
            except StartError as error:
                outcome["error"] = [str(error), error.outcome]
            except Exception as error:
                outcome["error"] = [f"cannot prepare {program['name']!r}: {error}", "START_FAILED"]
            answer = f"{json.dumps(outcome | {'namespaces': [*made]})}\n".encode()
            socket.send_fds(keeper, [answer[:1]], [*made.values()])
            keeper.sendall(answer[1:])
        finally:
            os._exit(0)


def _remove(account: Message | None, paths: list[str]) -> None:
    if (pid := os.fork()) == 0:
        try:
            Rights(account)
            for path in paths:
                with contextlib.suppress(OSError):
                    os.unlink(path)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
