"""What a task's main container sees of the host's files. Its journal keeps this for later.

directory   where relative paths start; empty for the home, or for the image's own choice
mounts      by path in the container, the path on the host
image       nothing but the mounts is the host's
own         the task's directory, which goes when the task does
admin, run_as   with the journal's "user", these decide the account
"""

import posixpath

from ganger.snapshots.listing import WORKDIR
from ganger.v1.task_pb2 import Container, Task
from ganger_agent.keeper.spawn import StartError
from ganger_agent.keeper.system.mounting import source_of
from ganger_agent.keeper.wire import Message
from ganger_agent.process.accounts import account_for
from ganger_agent.process.plan import TASK_DIR
from ganger_agent.process.run_as import account_of


def view_of(task: Task, plan: Message) -> Message:
    own = plan["task_directory"]
    view = {"directory": "", "mounts": {}, "image": task.use_images, "own": own}
    view["admin"] = task.admin
    if not task.containers:
        return view
    main, program = task.containers[0], plan["containers"][0]
    if main.HasField("run_as_user") or main.HasField("run_as_group"):
        group = main.run_as_group if main.HasField("run_as_group") else None
        view["run_as"] = [main.run_as_user, group]
    if task.use_images:
        view["directory"] = main.working_directory.replace(TASK_DIR, own)
    else:
        view["directory"] = program["directory"] or program["env"]["HOME"]
    view["mounts"] = {
        each.path.replace(TASK_DIR, own): each.host_path.replace(TASK_DIR, own)
        for each in main.mounts
    }
    return view


def recorded_view(journal: Message) -> Message:
    view: Message = journal["view"]
    copy = journal.get("workdir", WORKDIR)
    mounts = {
        path.replace(WORKDIR, copy): host.replace(WORKDIR, copy)
        for path, host in view["mounts"].items()
    }
    return view | {"user": journal["user"], "mounts": mounts}


def output_plan(task: Task, view: Message) -> Message:
    """The "path" on the host of the task's output file, and a folder that is not to be made."""
    account = account_of(task.containers[0] if task.containers else Container(), account_for(task))
    path, start = task.output, view["directory"] or ("" if view["image"] else account.home)
    if path.startswith("~/"):
        path = account.home + path[1:]
    seen = posixpath.join(start, path)
    if mounted := source_of(posixpath.normpath(seen), view["mounts"]):
        return {"path": mounted, "start": ""}
    if view["image"] and not path.startswith("/"):
        raise StartError(
            f"cannot write the output to {path!r}: the working directory is in no volume, so the "
            "file would go with the container. Give a full path on the host or in a volume"
        )
    return {"path": seen, "start": "" if path.startswith("/") else start}
