"""What a pod's first process does, under each shell that images have."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from ganger_agent.kubernetes.init import NAME, add_init, kill_command
from ganger_jobs.pods.expansion import expand
from tests.cluster import until

TRAINER = """
import os, signal, sys, time
if not (loader := os.fork()):
    time.sleep(60)
def save(number, _):
    time.sleep(0.3)
    print("saved on", signal.Signals(number).name, os.waitpid(loader, os.WNOHANG)[0], flush=True)
    os.kill(loader, 9)
    os._exit(0)
signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGUSR1, save)
open("ready", "w")
time.sleep(60)
"""
SAVED = "saved on SIGTERM 0\n"
STOPS = {
    "train; echo next": SAVED,
    "sh -c 'train && echo next' | tee copy; echo next": SAVED,
    "trap 'echo tidied; exit' TERM; train; echo next": f"{SAVED}tidied\n",
    "trap 'kill -USR1 $!; wait' TERM; train & wait": "saved on SIGUSR1 0\n",
    "./torchrun; echo next": SAVED,
}
LAUNCHER = """
import os, signal, subprocess
rank = subprocess.Popen(["train"], start_new_session=True)
signal.signal(signal.SIGTERM, lambda *_: os.killpg(rank.pid, signal.SIGTERM))
rank.wait()
"""


@pytest.fixture(params=["bash", "dash", "busybox"])
def shell(request, tmp_path):
    name = "bash" if request.param == "bash" else "sh"
    (tmp_path / name).symlink_to(shutil.which(request.param))
    for program, text in (("train", TRAINER), ("torchrun", LAUNCHER)):
        (tmp_path / program).write_text(f"#!{sys.executable} -S{text}")
        (tmp_path / program).chmod(0o755)
    return tmp_path / name


@contextmanager
def started(shell, *words, **options):
    container = {"command": [str(shell), "-c"], "args": [w.replace("$", "$$") for w in words]}
    add_init(container)
    command = [expand(word, {}) for word in container["command"] + container["args"]]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True} | options
    env = os.environ | {"PATH": f"{shell.parent}:{os.environ['PATH']}"}
    with subprocess.Popen(
        command, cwd=shell.parent, env=env, start_new_session=True, **options
    ) as init:
        try:
            yield init
        finally:
            with suppress(ProcessLookupError):
                os.killpg(init.pid, signal.SIGKILL)


@pytest.mark.parametrize("script", STOPS)
def test_the_trainer_alone_is_signalled_and_the_script_goes_no_further(shell, script):
    with started(shell, script) as init:
        until((shell.parent / "ready").exists)
        init.terminate()
        init.wait(20)
        # As the kernel does when a container's first process has ended.
        with suppress(ProcessLookupError):
            os.killpg(init.pid, signal.SIGKILL)
        assert init.stdout.read() == STOPS[script]


def test_a_script_keeps_its_meaning(shell):
    script = 'read line; echo "$0|$1|$line|$(echo x)"; echo oops >&2; exit 7'
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(shell, script, "zero", "a  'b'", **pipes) as init:
        assert init.communicate("in\n") == ("zero|a  'b'|in|x\n", "oops\n")
        assert init.returncode == 7


@pytest.mark.parametrize("shell", ["bash", "dash"], indirect=True)
def test_a_script_can_still_be_interrupted(shell):
    with started(shell, "kill -s INT $$; echo ignored", stderr=subprocess.PIPE) as init:
        assert (*init.communicate(), init.returncode) == ("", "", 130)


def test_a_kill_can_be_brought_forward(shell):
    with started(shell, "trap ': >asked' TERM; : >ready; while :; do sleep .05; done") as init:
        until((shell.parent / "ready").exists)
        init.terminate()
        until((shell.parent / "asked").exists)
        init.send_signal(signal.SIGALRM)
        assert init.wait(20) == 137


@pytest.mark.parametrize(
    ("container", "position"),
    [
        ({"command": ["/bin/bash", "run.sh"]}, 0),
        ({"command": ["./run.sh"]}, 0),
        ({"command": ["python", "-m", "torch.distributed.run"], "args": ["a.py"]}, 0),
        ({"command": ["env", "A=1"], "args": ["sh", "-c", "a; b"]}, 2),
        ({"command": [], "args": ["bash", "-lc", "a; b"]}, 0),
        ({"command": [], "args": ["bash", "is a word"]}, None),
        ({"command": ["python", "a.py", "sh", "-c"]}, None),
        ({"command": ["bash"]}, None),
        ({}, None),
    ],
)
def test_only_shells_and_launchers_get_it(container, position):
    def words():
        return [*container.get("command", ()), *container.get("args", ())]

    before = words()
    add_init(container)
    after = words()
    if position is not None:
        assert after[position + 3] == NAME
        del after[position : position + 4]
    assert after == before
    assert bool(kill_command({}, container)) == (position == 0)
    assert not kill_command({"hostPID": True}, container)
