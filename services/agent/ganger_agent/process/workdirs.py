"""Gets a task's copy of its snapshot ready, and plans the task in it."""

from collections.abc import Callable
from pathlib import Path

from ganger.v1.agent_pb2 import Assignment
from ganger.v1.task_pb2 import Task
from ganger_agent.keeper.wire import Message
from ganger_agent.process.accounts import account_for
from ganger_agent.process.plan import DEFAULT_PATH, check_way_in
from ganger_agent.process.run_as import account_of
from ganger_agent.workdirs.copies import Copies, placed


async def make_copy(copies: Copies, task: Task, say: Callable[[str], None]) -> str:
    """As `Copies.make`, for the account of its main container."""
    account = account_for(task)
    account = account_of(task.containers[0], account) if task.containers else account
    if (ids := account.ids) is not None and not task.use_images:
        check_way_in(copies.path(task).parent, account.name, ids)
    return await copies.make(task, (ids["uid"], ids["gid"]) if ids else (-1, -1), say)


def plan_in(
    path: Path, notice: str, assignment: Assignment, plan_of: Callable[[Assignment], Message]
) -> Message:
    plan = plan_of(placed(assignment, path, DEFAULT_PATH))
    plan["bare"]["directory"] = str(path)
    if notice:
        command = ["/bin/sh", "-c", 'printf "ganger: %s\\n" "$0"', notice]
        step = {"name": "ganger-workdir", "command": command, "account": plan["account"]}
        step |= {"env": {}, "directory": "/", "sidecar": False, "pre_stop": [], "limits": {}}
        plan["init_containers"].insert(0, step)
    return plan
