"""What the SDK takes from the process and the host that it runs in."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from ganger import ClientConfig
from ganger_cli.admin.certificates import make_authority
from tests.cluster import environment

FORKING = """
import asyncio, gc, os, signal, sys, threading
import ganger

def in_child(work):
    sys.stdout.flush()
    if not (pid := os.fork()):
        signal.alarm(30)
        try:
            work()
            print("works")
        except ganger.GangerError as error:
            print(error)
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0

def forget():
    global client, direct
    client.close()
    asyncio.run(direct.close())
    del client, direct
    gc.collect()

def call_for_ever(client):
    while True:
        client.list_queues()

client, direct = ganger.Client(), ganger.AsyncClient()
in_child(lambda: ganger.Client().list_queues())
in_child(client.list_queues)
client.list_queues()
loop = asyncio.new_event_loop()
loop.run_until_complete(direct.list_queues())
if sys.argv[1] == "closed":
    client.close()
    loop.run_until_complete(direct.close())
elif sys.argv[1] == "busy":
    threading.Thread(target=call_for_ever, args=[client], daemon=True).start()
in_child(forget)
in_child(lambda: ganger.Client().list_queues())
in_child(client.list_queues)
in_child(lambda: asyncio.run(direct.list_queues()))
if sys.argv[1] == "closed":
    client = ganger.Client()
print(len(client.list_queues()), flush=True)
os._exit(0)
"""


def without_grpc_settings(config=None):
    return {name: value for name, value in environment(config).items() if "GRPC_" not in name}


@pytest.mark.parametrize("parent", ["idle", "closed", "busy"])
def test_a_forked_child_works_or_is_told_the_remedy(cluster, parent):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, parent]
    variables = without_grpc_settings(cluster.config_path)
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    early, inherited, indifferent, *refusals, queues = done.stdout.splitlines()
    assert early == indifferent == "works"
    assert inherited.endswith("make a new one")
    assert ['get_context("spawn")' in each for each in refusals] == [True] * 3
    assert int(queues) == len(cluster.client.list_queues())


@pytest.mark.parametrize("program", ["sdk", "command", "agent"])
def test_names_are_resolved_by_the_c_library(program, tmp_path):
    """It takes 127.1 for 127.0.0.1, which gRPC's own resolver does not."""
    make_authority(tmp_path)
    arguments = {
        "sdk": ["-c", "import grpc, ganger; ganger.Client().list_jobs()"],
        "command": ["-m", "ganger_cli", "list"],
        "agent": [
            "-m",
            "ganger_cli",
            "agent",
            f"--dir={tmp_path}/agent",
            "--advertise-address=127.0.0.1",
        ],
    }
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        addresses = [f"127.1:{listener.getsockname()[1]}"] * 3
        authority = (tmp_path / "ca.crt").read_text()
        ClientConfig(*addresses, "token", authority).save(config := tmp_path / "client.toml")
        command = [sys.executable, *arguments[program]]
        process = stack.enter_context(subprocess.Popen(command, env=without_grpc_settings(config)))
        stack.callback(process.kill)
        listener.settimeout(60)
        with listener.accept()[0] as connection:
            assert connection.recv(1) == b"\x16"  # A TLS handshake.
