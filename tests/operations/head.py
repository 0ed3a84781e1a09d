"""A cluster made by `ganger init`, with TLS. Its services run on a thread, so they start fast."""

import asyncio
import contextlib
import dataclasses
import importlib
import random
import socket
import subprocess
import threading

import pytest
from typer.testing import CliRunner

import ganger
from ganger.invitations import read_invitation
from ganger.v1 import nodes_pb2
from ganger_cli.local.cluster import SERVICE_PORTS
from ganger_cli.main import build_app
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.settings import SERVICES
from tests.cluster import GANGER, environment, unique, until


def command(*arguments, **options):
    """Run the command in this process, and return what it printed. A refusal is raised."""
    words = list(map(str, arguments))
    done = CliRunner().invoke(build_app(words[:1]), words, catch_exceptions=False, **options)
    assert done.exit_code == 0, done.output
    return done


@contextlib.contextmanager
def refused(reason, words=None):
    with pytest.raises(ganger.GangerError, match=words) as refusal:
        yield
    assert refusal.value.reason is reason, refusal.value


def six_free_ports():
    for first in random.sample(SERVICE_PORTS, 100):
        with contextlib.suppress(OSError):
            for port in range(first, first + 6):
                socket.create_server(("127.0.0.1", port)).close()
            return first
    raise AssertionError("no six ports in a row are free")


class Head:
    def __init__(self, root, settings=""):
        self.root, self.directory = root, root / "head"
        where = ("--dir", self.directory, "--port", six_free_ports())
        said = command("init", *where, "--address", "127.0.0.1").stdout
        self.invitation = next(word for word in said.split() if word.startswith("ganger1-"))
        with (self.directory / "cluster.toml").open("a") as file:
            file.write(settings)
        self.config = ganger.ClientConfig.load(self.directory / "client.toml")
        self._running = {}
        self._stack = contextlib.ExitStack()
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        self._stack.callback(self._loop.close)
        self._stack.callback(thread.join)
        self._stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._stack.callback(lambda: self.stop(*self._running))
        self.client = self._stack.enter_context(ganger.Client(self.config))
        self.start(*SERVICES)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, *names, directory=None):
        for name in names:
            service = importlib.import_module(f"ganger_{name}.service")
            self._running[name] = service.running(ClusterDir.load(directory or self.directory))
            self._run(self._running[name].__aenter__())

    def stop(self, *names):
        async def together(services):
            await asyncio.gather(*(each.__aexit__(None, None, None) for each in services))

        self._run(together([self._running.pop(name) for name in names]))

    def restart(self, *names):
        self.stop(*names)
        self.start(*names)

    def tokens(self, *arguments):
        return command("tokens", *arguments, "--dir", self.directory)

    def config_for(self, user, role="user", **options):
        token = self.client.issue_token(user, role, **options).text
        return dataclasses.replace(self.config, token=token)

    def invite(self, *arguments):
        return read_invitation(self.tokens("issue", *arguments).stdout)

    def agent(self, name, *flags):
        """Start `ganger agent`, and return its process once its node is ready."""
        where = [f"--dir={self.root / name}", "--resources=vcores=16,memory=16Gi"]
        with (self.root / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                [*GANGER, "agent", *where, "--stop-tasks-on-exit", *flags],
                env=environment(),
                stdin=subprocess.DEVNULL,
                stderr=log,
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        until(lambda: process.poll() is not None or self.ready(name), f"{name} to be ready")
        assert process.poll() is None, (self.root / f"{name}.log").read_text()
        return process

    def ready(self, name):
        nodes = {node.name: node.state for node in self.client.list_nodes()}
        return nodes.get(name) == nodes_pb2.NODE_STATE_READY

    def submit(self, script, name=None, client=None, **options):
        manifest = ganger.command_job(["sh", "-c", script], name=name or unique(), **options)
        return (client or self.client).submit(manifest).jobs[0]

    def until_state(self, job, state):
        return until(lambda: (now := self.client.get(job)).state == state and now, "a job's state")

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
