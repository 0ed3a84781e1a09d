"""A command that outlasts its callers. The keeper holds its pipes, and lends them to each."""

import contextlib
import os
import socket

from ganger_agent.keeper.tree import Tree
from ganger_agent.keeper.wire import Inbox, Message, encode


class PersistentExec:
    """The pipes of one command, which the keeper lends to one caller after another."""

    def __init__(self, tree: Tree, command: list[str]) -> None:
        self.caller: Inbox | None = None
        self._exit: Message | None = None
        (stdin, feed), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._pipes = {"stdin": feed, "stdout": output, "stderr": errors}
        try:
            streams = [stdin, stdout, stderr]
            tree.exec(command, streams, terminal=False, on_exit=self._exited).awaited = True
        except BaseException:
            self.close()
            raise
        finally:
            for descriptor in (stdin, stdout, stderr):
                os.close(descriptor)

    @property
    def holds_pipes(self) -> bool:
        return bool(self._pipes)

    def lend(self, caller: Inbox) -> None:
        self.caller = caller
        with contextlib.suppress(OSError):
            message = encode({"pipes": list(self._pipes)})
            socket.send_fds(caller.connection, [message], list(self._pipes.values()))
        self._tell_exit()

    def close(self, *names: str) -> None:
        """Let go of these pipes, or of all."""
        for name in names or list(self._pipes):
            if name in self._pipes:
                os.close(self._pipes.pop(name))
        if self._exit is not None and list(self._pipes) == ["stdin"]:
            os.close(self._pipes.pop("stdin"))

    def _exited(self, code: int) -> None:
        self._exit = {"exit_code": code}
        if list(self._pipes) == ["stdin"]:
            self.close()
        self._tell_exit()

    def _tell_exit(self) -> None:
        if self.caller is not None and self._exit is not None:
            with contextlib.suppress(OSError):
                self.caller.connection.sendall(encode(self._exit))
