"""What the real launchers make of their arguments in a job, short of starting any rank."""

import base64
import json
import os
import shlex

import pytest

from ganger_agent.python_startup import _ganger_launchers as adapters
from tests.frameworks.launchers import OFFLINE

GPUS = "GPU-c,GPU-d"


@pytest.fixture(autouse=True)
def _second_of_two_replicas(monkeypatch, tmp_path):
    job = {"PET_NNODES": "2", "PET_NODE_RANK": "1", "PET_NPROC_PER_NODE": "2"}
    job |= {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": "20000", "HF_HOME": str(tmp_path)}
    monkeypatch.setattr(os, "environ", os.environ | OFFLINE | job | {"CUDA_VISIBLE_DEVICES": GPUS})
    monkeypatch.chdir(tmp_path)


def adapt(monkeypatch, adapter, owner, *names, module=None):
    for name in names:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    adapter(module or owner)


@pytest.fixture
def accelerate(monkeypatch):
    from accelerate.commands import launch

    adapt(monkeypatch, adapters.accelerate_launch, launch, "_validate_launch_command")

    def parse(flags):
        args = launch.launch_command_parser().parse_args([*shlex.split(flags), "train.py"])
        return launch._validate_launch_command(args)[0]

    return parse


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"num_processes": 4, "num_machines": 2, "machine_rank": 1, "multi_gpu": True}),
        ("--num_processes 4", {"num_processes": 4}),
        ("--num_processes 2", {"num_processes": 4}),
        ("--num_processes 2 --num_machines 2", {"num_processes": 2}),
        ("--main_process_port 29500", {"main_process_port": 20000}),
        ("--main_process_port 0", {"main_process_port": 20000}),
        ("--main_process_port 12345", {"main_process_port": 12345}),
        ("--gpu_ids 1 --num_processes 1", {"gpu_ids": "GPU-d", "num_processes": 2}),
        (f"--gpu_ids {GPUS}", {"gpu_ids": GPUS}),
        ("--use_deepspeed", {"deepspeed_multinode_launcher": "standard", "multi_gpu": False}),
        ("--num_machines 3 --machine_rank 2 --main_process_ip 127.0.0.2", {"machine_rank": 2}),
    ],
)
def test_accelerate(accelerate, flags, expected):
    assert expected.items() <= vars(accelerate(flags)).items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--gpu_ids 1,2", "GPUs 1,2 of a replica's 2"), ("--num_machines 3", "the replicas are 2")],
)
def test_accelerate_may_not_ask_for_more_than_the_job_has(accelerate, flags, message):
    with pytest.raises(SystemExit, match=message):
        accelerate(flags)


def test_accelerate_in_plain_python_joins_the_other_replicas(monkeypatch):
    from accelerate import state

    os.environ["WORLD_SIZE"] = "2"
    adapt(monkeypatch, adapters.accelerate_state, state.PartialState, "__init__", module=state)
    joined = []
    monkeypatch.setattr("torch.distributed.init_process_group", lambda **how: joined.append(how))
    state.PartialState()
    state.PartialState._reset_state()
    assert joined


@pytest.fixture
def deepspeed(monkeypatch):
    """Gives the number of ranks, this replica's GPUs, and the port."""
    from deepspeed.launcher import launch, runner

    adapt(monkeypatch, adapters.deepspeed_runner, runner, "parse_args", "fetch_hostfile")
    adapt(monkeypatch, adapters.deepspeed_launch, launch, "parse_args")

    class Started(Exception):
        pass

    def start(command, **_):
        monkeypatch.setattr("sys.argv", command[3:])
        raise Started

    def parse(flags):
        with monkeypatch.context() as patch, pytest.raises(Started):
            patch.setattr(runner.subprocess, "Popen", start)
            runner.main([*shlex.split(flags), "train.py"])
        args = launch.parse_args()
        world = [*json.loads(base64.urlsafe_b64decode(args.world_info)).values()]
        return sum(map(len, world)), ",".join(world[args.node_rank]), args.master_port

    return parse


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", (4, GPUS, 20000)),
        ("--num_gpus 1 --num_nodes 2", (2, "GPU-c", 20000)),
        ("--include localhost:1", (2, "GPU-d", 20000)),
        ("--exclude localhost:0", (2, "GPU-d", 20000)),
        ("--hostfile hostfile --master_port 12345", (4, GPUS, 12345)),
    ],
)
def test_deepspeed(deepspeed, tmp_path, flags, expected):
    (tmp_path / "hostfile").write_text("first slots=2\nsecond slots=2\n")
    assert deepspeed(flags) == expected


def test_deepspeed_gets_no_gpu_in_a_job_that_has_none(deepspeed):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert deepspeed("") == (4, "-1,-1", 20000)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--num_gpus 3", "GPUs 0,1,2 of a replica's 2"), ("--num_nodes 3", "the replicas are 2")],
)
def test_deepspeed_may_not_ask_for_more_than_the_job_has(deepspeed, flags, message):
    with pytest.raises(SystemExit, match=message):
        deepspeed(flags)
