"""What a task's main container sees of the host's files. Its journal keeps this for later.

directory   where relative paths start; empty for the home, or for the image's own choice
mounts      by path in the container, the path on the host
image       nothing but the mounts is the host's
own         the task's directory, which goes when the task does
admin, run_as   with the journal's "user", these decide the account
"""

from ganger.v1.task_pb2 import Task
from ganger_agent.keeper.wire import Message
from ganger_agent.process.plan import TASK_DIR

_WORKDIR = "{GANGER_WORKDIR}"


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
    copy = journal.get("workdir", _WORKDIR)
    mounts = {path: host.replace(_WORKDIR, copy) for path, host in view["mounts"].items()}
    return view | {"user": journal["user"], "mounts": mounts}
