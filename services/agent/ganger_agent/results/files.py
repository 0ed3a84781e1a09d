"""A task's file or folder as a tar archive. The agent never opens one of them itself.

While a task that has files of its own runs, `tar` runs inside it. Otherwise `reader.py` runs on the
host, under the task's account; or, for a pod, `tar` runs in another that has its volumes. What the
agent has kept of a pod's working directory, `reader.py` reads under the agent's account.
"""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger.v1.results_pb2 import FileChunk, FileQuery
from ganger.v1.task_pb2 import Container, ExecCommand, ExecInput, ExecOutput, Task
from ganger_agent.keeper.spawn import StartError
from ganger_agent.keeper.wire import Message
from ganger_agent.process.accounts import account_for
from ganger_agent.process.run_as import account_of
from ganger_agent.records import reportable
from ganger_agent.runtime import Driver

CHUNK_BYTES = 2**17
_MOST_COMPLAINT_BYTES = 2**16
_MISSING, _CLOSED, _SPECIAL, _GONE, _NO_TAR = 66, 67, 68, 69, 127
_SCRIPT = f"""
command -v tar >/dev/null || exit {_NO_TAR}
unset TAR_OPTIONS CDPATH; export LC_ALL=C
case $1 in /*) p=$1;; "~"|"~/"*) p=$HOME${{1#?}};; *) p=./$1;; esac
shift
if [ $# != 0 ]; then
  real=$(readlink -f "$p") || case $p in /*) real=$p;; *) real=$(pwd -P)/${{p#./}};; esac
  kept=
  for volume; do case $real/ in "$(readlink -f "$volume")"/*) kept=1;; esac; done
  [ "$kept" ] || exit {_GONE}
fi
[ -e "$p" ] || exit {_MISSING}
[ -r "$p" ] || exit {_CLOSED}
if [ -d "$p" ]; then cd -P "$p" || exit {_CLOSED}; exec tar -cf - .; fi
[ -f "$p" ] || exit {_SPECIAL}
cd -P "${{p%/*}}/" && exec tar -chf - "./${{p##*/}}"
"""
_POD_GONE = (
    "its pod has ended, and only what is in a claim, a hostPath, an nfs volume or the copy of "
    "--workdir outlasts that. Have the job write its results to one, or copy them while it runs"
)
_REFUSALS = {
    _GONE: (Reason.WRONG_STATE, _POD_GONE),
    _MISSING: (Reason.NOT_FOUND, "the job sees no such file or folder"),
    _CLOSED: (Reason.FORBIDDEN, "the job's account may not read it"),
    _SPECIAL: (Reason.INVALID_ARGUMENT, "it is neither a file nor a folder"),
}
_HARMLESS = ("file changed as we read it", "File removed before we read it", "socket ignored")
_SUMMARIES = ("Exiting with failure status", "error exit delayed")
_NEEDS_TAR = "to copy from inside a container, its image needs sh and tar"


class _CannotEnterError(Exception):
    """Nothing has been sent, so the host may still be tried."""


async def read_files(runtime: Driver, query: FileQuery) -> AsyncGenerator[FileChunk, None]:
    view, lacks_tar = runtime.file_view(query.task_id), False
    if not isinstance(view, dict) and (kept := await view.kept(query.path)):
        view, query = kept | {"kept": True}, FileQuery(path=kept["path"])
    elif not isinstance(view, dict) or view["image"] or view["mounts"]:
        try:
            outputs = runtime.exec(_tar(query), None, _no_input())
            async with contextlib.aclosing(_from_tar(outputs)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        except _CannotEnterError as error:
            lacks_tar = str(error) == _NEEDS_TAR
            if not isinstance(view, dict) and (lacks_tar or not view.paths):
                raise _failed(str(error)) from None
    if isinstance(view, dict):
        chunks = _from_host(view | {"path": query.path, "lacks_tar": lacks_tar})
    else:
        chunks = _from_tar(view.exec(_tar(query, *view.paths), _no_input()))
    try:
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    except _CannotEnterError as error:
        raise _failed(str(error)) from None


def _tar(query: FileQuery, *only_within: str) -> ExecCommand:
    words = ["sh", "-c", _SCRIPT, "sh", query.path, *only_within]
    return ExecCommand(task_id=query.task_id, command=words)


async def _no_input() -> AsyncIterator[ExecInput]:
    yield ExecInput(close_stdin=True)


async def _from_tar(outputs: AsyncGenerator[ExecOutput, None]) -> AsyncGenerator[FileChunk, None]:
    begun, complaints, code = False, b"", 0
    try:
        async with contextlib.aclosing(outputs):
            async for output in outputs:
                complaints, code = complaints + output.stderr, output.exit_code
                if len(complaints) > _MOST_COMPLAINT_BYTES:
                    raise _failed(complaints.decode(errors="replace").splitlines()[0])
                if output.stdout:
                    begun = True
                    yield FileChunk(data=output.stdout)
    except GangerError as error:
        if begun or complaints:
            raise
        if error.reason is Reason.INVALID_ARGUMENT:
            raise _CannotEnterError(_NEEDS_TAR) from None
        ended = error.message.endswith("is not running")
        raise _CannotEnterError(_POD_GONE if ended else error.message) from None
    if code in _REFUSALS:
        raise GangerError(*_REFUSALS[code])
    if not begun:
        raise _CannotEnterError(_NEEDS_TAR if code in (126, _NO_TAR) else _POD_GONE)
    if code > 2:
        raise GangerError(Reason.UNREACHABLE, "the task ended while its files were read")
    for remark in _remarks(complaints.decode(errors="replace"), code):
        yield remark


def _remarks(complaints: str, code: int) -> list[FileChunk]:
    """Tar pads a file that it cannot read to the end, so an unknown complaint spoils the copy."""
    remarks = []
    for line in complaints.splitlines():
        text = reportable(line.removeprefix("tar: ").removeprefix("./"))
        if text.endswith("Permission denied"):
            remarks.append(FileChunk(omission=text))
        elif text.endswith(_HARMLESS) or not code:
            remarks.append(FileChunk(warning=text))
        elif not text.startswith(_SUMMARIES):
            raise _failed(text)
    if code and not remarks:
        raise _failed(f"tar exited with code {code}")
    return remarks


def _failed(cause: str) -> GangerError:
    return GangerError(Reason.WRONG_STATE, cause)


def _account(request: Message) -> Message:
    if request.get("kept"):
        return {"account": None, "home": "/"}
    user, group = request.get("run_as", (None, None))
    try:
        submitter = account_for(Task(user=request["user"], admin=request["admin"]))
        account = account_of(Container(run_as_user=user, run_as_group=group), submitter)
    except StartError as error:
        raise GangerError(Reason.FORBIDDEN, str(error)) from None
    return {"account": account.ids, "home": account.home}


async def _from_host(request: Message) -> AsyncGenerator[FileChunk, None]:
    asked = request | _account(request)
    pipe = asyncio.subprocess.PIPE
    reader = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", "-X", "utf8", Path(__file__).with_name("reader.py")),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env={},
        cwd="/",
        limit=CHUNK_BYTES,
    )
    assert reader.stdin is not None and reader.stdout is not None and reader.stderr is not None
    try:
        reader.stdin.write(json.dumps(asked).encode())
        reader.stdin.close()
        while data := await reader.stdout.read(CHUNK_BYTES):
            yield FileChunk(data=data)
        said = await reader.stderr.read()
        if await reader.wait():
            raise _failed("the process that read it on the host was stopped")
    finally:
        with contextlib.suppress(ProcessLookupError):
            reader.kill()
        # The reader's pipes close only once they have been read to the end.
        await reader.stdout.read()
    report = json.loads(said)
    if "error" in report:
        raise GangerError(Reason(report["reason"]), report["error"])
    for text in filter(None, [request.get("warning"), *report["warnings"]]):
        yield FileChunk(warning=reportable(text))
    for text in report["omissions"]:
        yield FileChunk(omission=reportable(text))
