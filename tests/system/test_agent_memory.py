"""A host that runs short of memory. Here the host is a small cgroup, with the agent in it."""

import contextlib
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from ganger.v1 import task_pb2 as pb
from ganger.v1.task_pb2 import Container
from ganger_agent.host import cgroups
from ganger_agent.host.memory import read_memory
from ganger_agent.keeper.limits import Limits
from tests.agent.harness import Nodes, alive, eventually, sh
from tests.cluster import until
from tests.system.test_podman import IMAGE, build_image

HOST_MIB = 500
HOLD = "import os, time; held = b'x' * ({} << 20); print(os.getpid(), 'ready'); time.sleep(600)"
GROW = "import time\nheld = []\nwhile True: held.append(b'x' * (2 << 20)); time.sleep({})"
AT_ONCE = f"held = b'x' * ({2 * HOST_MIB} << 20)"


def python(script, **fields):
    return Container(name="main", command=[sys.executable, "-Su", "-c", script], **fields)


def entering(*procs_files):
    """What goes before a command to run it in cgroups."""
    writes = "".join(f"echo 0 > {path} && " for path in procs_files)
    return ["sh", "-c", f'{writes}exec "$@"', "sh"]


class SmallHost:
    def __init__(self):
        parents = cgroups.claim(cgroups.own_cgroups())
        self._limits = Limits({"memory": HOST_MIB}, parents, f"test-{secrets.token_hex(4)}")
        self._limits.create()
        [self._door] = map(Path, self._limits.procs_files)
        self.path = self._door.parent
        if (whole := self.path / "memory.oom.group").exists():
            whole.write_text("0")
            self._door = self.path / cgroups.LEAF / "cgroup.procs"
            self._door.parent.mkdir()
            (self.path / "cgroup.subtree_control").write_text("+memory")
        self.prefix = entering(self._door)

    def room(self, pid):
        pools = read_memory([cgroups.own_cgroups(f"/proc/{pid}")["memory"]]).pools
        return min(pool.room for pool in pools)


def remove_cgroup(path):
    def removed():
        for folder, _, _ in os.walk(path, topdown=False):
            with contextlib.suppress(OSError):
                Path(folder).rmdir()
        return not path.exists()

    until(removed, "the cgroup to empty")


@pytest.fixture
def host():
    yield (small := SmallHost())
    remove_cgroup(small.path)


@pytest.fixture
async def start(host, tmp_path):
    """Starts a nodes service, and its agent on the small host."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(*flags, **options):
            (folder := tmp_path / secrets.token_hex(4)).mkdir()
            node = await stack.enter_async_context(Nodes(folder).serving())
            stack.push_async_callback(clear, node)
            node.process = await node.spawn_agent(*flags, prefix=host.prefix, **options)
            return node

        yield start


async def clear(node):
    for task in list(node.assignments):
        node.stop(task, grace=0)
        await node.ended(task)


async def holding(node, mebibytes, request):
    task = node.assign(python(HOLD.format(mebibytes)), resources={"memory": request})
    return (await node.pids(task))[0]


def assert_told(status, asked):
    assert (status.outcome, status.exit_code) == (pb.TASK_OUTCOME_EXITED, 137)
    assert status.out_of_memory
    assert (
        f"short of its {HOST_MIB} MiB of memory: it asked for {asked} and used " in status.message
    )


async def test_the_task_most_over_its_request_dies_however_it_grows(start):
    node = await start("--no-cgroups")
    others = [await holding(node, 220, 240), await holding(node, 20, 0), node.process.pid]
    workers = f"import os, time\nif all(os.fork() for _ in range(4)): time.sleep(600)\n{GROW}"
    for hog, request in [
        (python(AT_ONCE), 0),
        (python(AT_ONCE), 50),
        (python(GROW.format(0.005)), 0),
        (python(workers.format(0.02)), 50),
        (sh(f'{sys.executable} -Sc "{GROW.format(0.005)}" | cat'), 0),
    ]:
        status = await node.ended(node.assign(hog, resources={"memory": request}))
        assert_told(status, f"{request} MiB" if request else "none")
        assert all(map(alive, others))


async def test_a_task_is_killed_before_the_kernel_must_and_one_on_another_agent_is_not(start, host):
    first, second = await start(), await start()
    innocent = await holding(second, 20, 0)
    fill = (host.room(innocent) >> 20) - 40
    # It takes the room but for a few MiB, and stays there.
    script = (
        f"import sys, time\nheld = [b'x' * ({fill} << 20)]\nprint('ready')\n"
        "for _ in sys.stdin: held.append(b'x' * (1 << 20)); print('more')\ntime.sleep(600)"
    )
    task = first.assign()
    await first.started(task)
    call = first.call(exec=pb.ExecCommand(task_id=task, command=python(script).command))
    await call.until("ready")
    while host.room(innocent) > 8 << 20:
        call.stdout = b""
        call.inputs.put_nowait(pb.ExecInput(stdin=b"\n"))
        await call.until("more")
    assert_told(await first.ended(task), "none")
    assert alive(innocent)


async def test_nothing_dies_while_there_is_room_whatever_the_node_is_said_to_have(start, tmp_path):
    node = await start("--resources=memory=64Mi")
    shared = "import os; held = b'x' * (100 << 20); [os.fork() for _ in range(3)]; "
    task = node.assign(python(shared + HOLD.format(0)))
    await node.pids(task)
    cached = f"head -c {HOST_MIB + 100}M /dev/zero > {tmp_path}/file; cat {tmp_path}/file | wc -c"
    status, _ = await node.run(sh(cached))
    (tmp_path / "file").unlink()
    assert (status.exit_code, status.out_of_memory) == (0, False)
    assert (await node.started(task)).state == pb.TASK_STATE_RUNNING


async def test_a_task_within_its_request_outlasts_a_process_that_is_no_task(start, host):
    node = await start()
    innocent = await holding(node, 100, 120)
    command = python(GROW.format(0.005)).command
    with subprocess.Popen([*host.prefix, *command]) as stranger:
        await eventually(stranger.poll)
    assert alive(innocent)


async def test_with_the_agent_away_the_kernel_picks_rightly_and_the_task_is_told(
    start, host, tmp_path
):
    node = await start()
    innocent = await holding(node, 280, 300)
    os.mkfifo(go := tmp_path / "go")
    task = node.assign(python(f"import os; print(os.getpid(), 'ready'); open('{go}'); {AT_ONCE}"))
    [hog] = await node.pids(task)
    node.process.terminate()
    await eventually(lambda: node.process.poll() is not None)
    go.write_text("")
    await eventually(lambda: not alive(hog))
    await node.spawn_agent(prefix=host.prefix)
    assert_told(await node.ended(task), "none")
    assert alive(innocent)


async def test_an_agent_that_cannot_read_the_kernels_log_tells_the_task_too(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import ganger_agent.host.oom_kills as kills; kills._FIRST_PID_NAMESPACE = 'another'"
    )
    node = await start("--no-cgroups", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    waiting = f"import os, time\nif os.fork(): time.sleep(600)\n{GROW.format(0.002)}"
    for hog in (AT_ONCE, waiting):
        status = await node.ended(node.assign(python(hog)))
        assert status.out_of_memory
        assert "its host ran short" in status.message


async def test_podmans_containers_count_though_they_are_outside_the_agents_cgroup(start, tmp_path):
    (tmp_path / "storage.conf").write_text(
        f'[storage]\ndriver="vfs"\ngraphroot="{tmp_path}/graph"\nrunroot="{tmp_path}/state"\n'
    )
    (tmp_path / "containers.conf").write_text(f'[engine]\ntmp_dir="{tmp_path}/libpod"\n')
    env = os.environ | {
        "CONTAINERS_STORAGE_CONF": str(tmp_path / "storage.conf"),
        "CONTAINERS_CONF": str(tmp_path / "containers.conf"),
    }
    build_image(
        tmp_path / "image", lambda *words: subprocess.check_call(["podman", *words], env=env)
    )
    node = await start("--runtime=podman", env=env)
    innocent = await holding(node, 280, 300)
    # It holds 200 MiB at most, so the machine is safe whatever becomes of it.
    script = "cat /proc/self/oom_score_adj; dd if=/dev/zero bs=200M count=1 | sleep 600"
    status, log = await node.run(sh(script, image=IMAGE), use_images=True)
    assert_told(status, "none")
    assert int(log.split()[0]) > 500, "the kernel would have picked it too"
    assert alive(innocent)


async def test_a_task_is_told_though_kills_elsewhere_have_filled_the_kernels_log(start):
    """The kernel gives the reason for only ten kills in five seconds."""
    node = await start("--no-cgroups")
    elsewhere = Limits({"memory": 16}, cgroups.claim(cgroups.own_cgroups()), secrets.token_hex(4))
    elsewhere.create()
    try:
        for _ in range(25):
            subprocess.run([*entering(*elsewhere.procs_files), "tail", "/dev/zero"], check=False)
    finally:
        elsewhere.remove()
    for hog in (python(AT_ONCE), sh(f'{sys.executable} -Sc "{GROW.format(0.002)}" | cat')):
        assert_told(await node.ended(node.assign(hog)), "none")
