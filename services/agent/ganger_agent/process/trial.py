"""Runs a task that does nothing, to learn whether the host can run any."""

import asyncio
import contextlib
import os
from pathlib import Path

from ganger.units import format_duration
from ganger.v1.agent_pb2 import Assignment
from ganger.v1.task_pb2 import Container, Task
from ganger_agent.keeper.system.events import uptime
from ganger_agent.keeper.wire import JOURNAL, Message
from ganger_agent.process.keepers import Keepers
from ganger_agent.process.plan import prepare

PATIENCE_SECONDS = 30.0
_NOTHING = Container(name="trial", command=["/bin/sh", "-c", ":"], working_directory="/")


async def try_a_task(keepers: Keepers, directory: Path) -> str:
    """Returns the fault, if any. `directory` is for its journal."""
    said_before = keepers.log_size()
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            cause = await _run(keepers, directory)
    except TimeoutError:
        cause = f"no keeper has answered for {format_duration(PATIENCE_SECONDS)}"
        keepers.replace_server(kill=True)
    except ConnectionError:
        cause = keepers.last_words(said_before) or "its keeper died"
    except OSError as error:
        cause = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    if cause:
        keepers.replace_server(kill=False)
    return cause and f"the node cannot start a task: {cause}"


async def _run(keepers: Keepers, directory: Path) -> str:
    directory.mkdir(mode=0o700, exist_ok=True)
    os.close(os.open(directory / JOURNAL, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    task = Task(id="trial", user="root", admin=True, containers=[_NOTHING])
    plan = prepare(Assignment(task=task), str(directory / "files"), {})
    plan |= {"cgroups": {}, "log_directory": str(directory), "log_bytes": 4096}
    plan["lease"] = [uptime(), PATIENCE_SECONDS]
    heard: asyncio.Queue[Message | None] = asyncio.Queue()
    with contextlib.closing(keepers.make()) as keeper:
        keeper.handler = heard.put_nowait
        keeper.send({"run": plan})
        while (message := await heard.get()) is not None:
            if (result := message.get("result")) is not None:
                code = result.get("exit_code")
                return "" if code == 0 else result["message"] or f"/bin/sh exited with code {code}"
    keepers.remove_socket(keeper.name)
    raise ConnectionResetError
