"""The agent makes a task's directory wherever a task names it, and only then."""

import pytest

from ganger.v1.task_pb2 import Task
from ganger_agent.process.plan import TASK_DIR, needs_directory

PATH = f"{TASK_DIR}/a"


@pytest.mark.parametrize("where", ["containers", "init_containers"])
@pytest.mark.parametrize(
    "container",
    [
        {"command": ["cat", f"--in={PATH}"]},
        {"env": {"A": PATH}},
        {"working_directory": TASK_DIR},
        {"pre_stop": ["touch", PATH]},
        *({"mounts": [{key: PATH}]} for key in ("host_path", "path", "create_within")),
    ],
)
def test_each_field_that_is_filled_in_asks_for_the_directory(where, container):
    assert needs_directory(Task(**{where: [{}, container]}))


def test_files_and_directories_in_memory_ask_for_it_and_a_script_does_not():
    assert needs_directory(Task(files=[{"name": "a"}]))
    assert needs_directory(Task(memory_directories={PATH: 0}))
    script = {"path": "/a.sh", "content": PATH.encode()}
    assert not needs_directory(Task(containers=[{"command": ["/a.sh"], "scripts": [script]}]))
