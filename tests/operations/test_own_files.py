"""No service opens another's files. Each runs as a process that notes all that it opens."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import ganger
from ganger_common.config.databases import OLD_TOKEN_FILES
from ganger_common.settings import SERVICES
from tests.cluster import GANGER, environment
from tests.operations.head import command, six_free_ports

NOTING = """
import runpy, sys
notes = open(sys.argv.pop(1), "a", buffering=1)
events = ("open", "sqlite3.connect")
sys.addaudithook(lambda event, given: event in events and print(given[0], file=notes))
runpy.run_module("ganger_cli", run_name="__main__")
"""
THE_CLUSTERS = {"cluster.toml", "signing.key", "site.yaml", "clock", "tokens.mark"}
THE_JOBS_SERVICES = ("snapshots", "kept-logs")


def test_a_service_opens_only_its_own_files_and_the_clusters(tmp_path):
    home, code = tmp_path / "head", tmp_path / "code"
    code.mkdir()
    (code / "data").write_text("sent")
    command("init", "--dir", home, "--port", six_free_ports())
    config = ganger.ClientConfig.load(home / "client.toml")
    with ExitStack() as stack:
        for name in SERVICES:
            line = [sys.executable, "-c", NOTING, tmp_path / name, "serve", name, f"--dir={home}"]
            process = stack.enter_context(subprocess.Popen(line, env=environment()))
            stack.callback(process.terminate)
        client = stack.enter_context(ganger.Client(replace(config, retries=100)))
        replace(config, token=client.issue_token("node", "agent").text).save(tmp_path / "a.toml")
        flags = [f"--config={tmp_path}/a.toml", f"--dir={tmp_path}/agent", "--name=node"]
        agent = subprocess.Popen([*GANGER, "agent", *flags, "--stop-tasks-on-exit"])
        stack.enter_context(agent)
        stack.callback(agent.terminate)
        job = client.submit(ganger.command_job(["cat", "data"], name="job"), workdir=code)
        assert ganger.succeeded(client.wait(job)) and client.keep_logs(job)
        client.list_queues()
        client.revoke_tokens([client.issue_token("eve").token.id])
    assert not any((home / name).exists() for name in OLD_TOKEN_FILES)
    for name in SERVICES:
        paths = (Path(urlsplit(line).path) for line in (tmp_path / name).read_text().splitlines())
        opened = {str(path.relative_to(home)) for path in paths if home in path.parents}
        drafts = {each for each in opened if each.startswith((".clock.", ".tokens.mark."))}
        own = {f"{name}.db", f"{name}.lock", f"{name}.commits", f"started/{name}"}
        if name == "jobs":
            own |= {each for each in opened if each.startswith(THE_JOBS_SERVICES)}
        assert f"{name}.db" in opened
        assert opened - drafts - THE_CLUSTERS - {*OLD_TOKEN_FILES} <= own
