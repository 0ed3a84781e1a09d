"""Takes a pod's working directory from the sidecar that holds the pod for that.

A kubelet reports nothing of a deleted pod until all its containers have ended. So the sidecar says
when the others have: it is the last to get SIGTERM.
"""

import asyncio
import contextlib
import posixpath
from collections.abc import AsyncGenerator, Callable
from pathlib import PurePosixPath

from ganger.errors import GangerError, Reason
from ganger.snapshots.listing import (
    IMAGE_PATH,
    PIECE_BYTES,
    POD_ENDED_FILE,
    POD_RELEASED_FILE,
    POD_SIDECAR,
)
from ganger.v1.task_pb2 import ExecCommand, ExecOutput, Task
from ganger_agent.keeper.wire import Message
from ganger_agent.kubernetes.execs import PodExecs, no_input
from ganger_agent.records import reportable
from ganger_agent.workdirs.kept import NOT_FINAL, Kept, NotKeptError
from ganger_common.rpc.threads import to_its_end

RETRY_SECONDS = 0.5
_AWAIT_END = f"until [ -e {POD_ENDED_FILE} ]; do sleep 0.1 || sleep 1; done"
_TAR = f"unset TAR_OPTIONS; cd {IMAGE_PATH} && exec tar -cf - ."
_LAST_TAR_CODE, _MOST_COMPLAINT_BYTES = 2, 1000
_OUT_OF_TIME = "its pod ended before the agent had read it"


class Saver:
    """`record` gets "saved" once the sidecar has nothing more to give, and "unsaved", a cause."""

    def __init__(
        self, task: Task, execs: PodExecs, kept: Kept, record: Callable[[Message], None]
    ) -> None:
        self._task = task
        self._execs = execs
        self._kept = kept
        self._record = record

    async def save(self, *, early: bool, exited: bool, done: bool) -> None:
        """Cancel it once the pod is dead.

        `early` reads it at once too, for a pod that may leave no time at its end. `exited` is
        whether its main container has.
        """
        if not done:
            if early:
                await self._take(final=exited)
            await self._insist(_AWAIT_END)
            while not await self._take(final=True):
                await asyncio.sleep(RETRY_SECONDS)
            self._record({"saved": True})
        await self._insist(f": > {POD_RELEASED_FILE}")

    async def _take(self, *, final: bool) -> bool:
        """Returns whether there is no point in trying again."""
        complaints, code, piece = b"", -1, bytearray()
        try:
            with self._kept.spool(self._task) as spool:
                async with contextlib.aclosing(self._run(_TAR)) as outputs:
                    async for output in outputs:
                        complaints = (complaints + output.stderr)[:_MOST_COMPLAINT_BYTES]
                        code = output.exit_code
                        piece += output.stdout
                        if len(piece) >= PIECE_BYTES or output.HasField("exit_code"):
                            await to_its_end(self._kept.append, spool, bytes(piece))
                            piece.clear()
                if not 0 <= code <= _LAST_TAR_CODE:
                    return False
                said = "; ".join(complaints.decode(errors="replace").splitlines())
                self._record({"unread": reportable(said) if code else ""})
                await to_its_end(lambda: self._kept.store(self._task, spool, final=final))
        except GangerError:
            return False
        except (NotKeptError, OSError) as error:
            self._record({"unsaved": reportable(str(error))})
        return True

    async def _insist(self, script: str) -> None:
        while True:
            with contextlib.suppress(GangerError):
                if [each.exit_code async for each in self._run(script)][-1] == 0:
                    return
            await asyncio.sleep(RETRY_SECONDS)

    def _run(self, script: str) -> AsyncGenerator[ExecOutput, None]:
        command = ExecCommand(command=["/bin/sh", "-c", script])
        return self._execs.run(POD_SIDECAR, command, no_input())


def shortfall(kept: Kept, key: str, task_id: str, journal: Message) -> str:
    """What is missing of an ended task's working directory, if anything."""
    found = kept.find(key)
    if found is None or found[1].task_id != task_id:
        cause = journal.get("unsaved", _OUT_OF_TIME)
        return f"its working directory was not kept: {cause}"
    if not found[1].final:
        return f"its working directory is kept {NOT_FINAL}"
    unread = journal.get("unread")
    return f"part of its working directory may be missing: {unread}" if unread else ""


def place_in_copy(journal: Message, path: str, volumes: list[str]) -> str:
    """The full path, if it is in the task's copy and in none of these volumes."""
    if "pod_workdir" not in journal or path.partition("/")[0] == "~":
        return ""
    full = posixpath.join(journal["pod_workdir"]["directory"], path)
    within = PurePosixPath(posixpath.normpath(full)).is_relative_to
    return full if within(IMAGE_PATH) and not any(map(within, volumes)) else ""


def kept_view(kept: Kept, task_id: str, journal: Message) -> Message:
    """As `process.logs.view` has it. Raises GangerError."""
    key, missing = journal["pod_workdir"]["key"], journal.get("shortfall", "")
    found = kept.find(key)
    if found is None or (missing and found[1].task_id != task_id):
        why = missing or "its working directory is no longer kept, or never was"
        advice = ". That of another attempt is: choose it with --attempt" if found else ""
        raise GangerError(Reason.NOT_FOUND, why + advice)
    if found[1].task_id != task_id:
        missing = "these are the files as a later attempt left them"
    view = {"directory": "/", "mounts": {IMAGE_PATH: str(found[0])}, "image": True}
    return view | {"own": str(found[0]), "warning": missing}
