"""A head and three hosts on a network of their own, set up by the commands in the docs."""

import json
import re
from contextlib import ExitStack
from functools import partial

import pytest

from tests.cluster import REPOSITORY, alive, until
from tests.system.hosts import Host, needs_namespaces

pytestmark = [needs_namespaces, pytest.mark.timeout(400)]
TRAINER = "examples/pytorch/train.py"
# Stands in for systemd: it starts what the units say, and no more.
SYSTEMCTL = """#!/bin/bash
[ "$1" = restart ] || exit 0
for unit in "${@:2}"; do
    unit=${unit%.service}
    if [ -e /run/$unit.pid ]; then
        kill $(cat /run/$unit.pid) && flock /var/lib/ganger/${unit#ganger-}.lock true
    fi
    command=$(sed -n 's/^ExecStart=//p' /etc/systemd/system/$unit.service)
    (cd / && exec setsid $command) </dev/null >>LOGS/$(hostname)-$unit.log 2>&1 &
    echo $! > /run/$unit.pid
done
"""


def documented(start):
    """The one command in the docs that starts like this."""
    text = (REPOSITORY / "docs/operations.md").read_text()
    setting_up = text[text.index("## Setting up") : text.index("## Units")]
    [line] = re.findall(rf"^(?:sudo )?({start}.*)$", setting_up, re.MULTILINE)
    return line


def shell(host, script):
    prelude = "export PATH=/run/bin:$PATH XDG_CONFIG_HOME=/run/config USER=root; unset SUDO_USER"
    return host.run(f"{prelude}; {script}")


@pytest.fixture
def hosts(tmp_path):
    with ExitStack() as stack:
        names = ["head", "gpu-1", "gpu-2", "gpu-3"]
        made = {name: stack.enter_context(Host(name, own_network=True)) for name in names}
        for host in made.values():
            host.run(
                "for place in /var/lib /run /etc/systemd; do mount -t tmpfs own $place; done; "
                "mkdir -p /run/bin /run/systemd/system /etc/systemd/system; ip link set lo up"
            )
            host.path("/run/bin/systemctl").write_text(SYSTEMCTL.replace("LOGS", str(tmp_path)))
            # As on Debian, a host's own name leads to loopback.
            known = f"127.0.0.1 localhost\n127.0.1.1 {host.name}\n192.0.2.1 head.example.org\n"
            host.path("/run/hosts").write_text(known)
            host.run("chmod +x /run/bin/systemctl; mount --bind /run/hosts /etc/hosts")
        head = made["head"]
        head.run("ip link add lan up type bridge; ip address add 192.0.2.1/24 dev lan")
        for number, name in enumerate(names[1:], start=2):
            head.wire(made[name])
            head.run(f"ip link set {name} up master lan")
            made[name].run(f"ip address add 192.0.2.{number}/24 dev eth0; ip link set eth0 up")
        yield made


def test_a_job_moves_off_a_host_that_is_cut_off(hosts, tmp_path):
    head = hosts.pop("head")
    on_head = partial(shell, head)
    [invitation] = re.findall(r"ganger1-\S+", on_head(documented("ganger init")))
    on_head(r"sed -i 's/^\[nodes\]/&\nlost_after_seconds = 3/' /var/lib/ganger/cluster.toml")
    on_head("systemctl restart ganger-nodes")
    for host in hosts.values():
        line = f"echo {invitation} | {documented('ganger agent')}"
        shell(host, f"{line} --resources vcores=1,memory=2Gi --no-cgroups")
    on_head(documented(r"ganger tokens issue \$USER"))

    def states():
        nodes = json.loads(on_head(documented("ganger nodes list") + " --json"))
        return {node["name"]: node["state"].lower().rpartition("_")[2] for node in nodes}

    until(lambda: states() == dict.fromkeys(hosts, "ready"), "the hosts to join")
    checkpoint = tmp_path / "checkpoint"
    settings = f"-e CHECKPOINT={checkpoint} -e STEPS=150 -e STEP_SECONDS=0.05"
    # The other rank hangs in a collective when its peer falls silent, so it uses all its grace.
    example = (REPOSITORY / "examples/pytorch/ddp.yaml").read_text()
    brief = re.sub(r"( +)containers:", r"\1terminationGracePeriodSeconds: 2\n\g<0>", example)
    (tmp_path / "ddp.yaml").write_text(brief)
    on_head(f"ganger submit {tmp_path}/ddp.yaml {settings}")
    until(checkpoint.exists, "training to be under way", timeout=120)
    trainers = {name: found[0] for name in hosts if (found := hosts[name].processes(TRAINER))}
    assert len(trainers) == 2
    [spare] = hosts.keys() - trainers
    [cut] = [name for name, trainer in trainers.items() if trainer.environ()["RANK"] == "1"]

    head.run(f"ip link set {cut} nomaster")
    # Frozen, it cannot die of its broken connections: only Ganger's SIGKILL can end it.
    trainers[cut].suspend()
    until(lambda: hosts[spare].processes(TRAINER), "the job to move", timeout=150)
    on_head("ganger wait ddp --timeout 120")
    log = on_head("ganger logs ddp --replica master-0")
    assert re.search(r"resuming after step (50|100)\n", log)
    assert "final weights" in log
    assert states()[cut] == "lost"
    assert alive(trainers[cut].pid)

    head.run(f"ip link set {cut} master lan")
    until(lambda: not alive(trainers[cut].pid), "the stale task to die")
    until(lambda: states()[cut] == "ready", "the host to take work again")


PROBE = (
    "import asyncio; from ganger_agent.outages import refuses; "
    "print(asyncio.run(refuses('127.0.0.1:7462')))"
)


def test_a_firewalls_rejection_is_not_taken_for_a_head_that_is_down():
    with Host("head", own_network=True) as host:
        assert host.run(f'ip link set lo up; python -c "{PROBE}"') == "True\n"
        host.run("iptables --append INPUT --protocol tcp --dport 7462 --jump REJECT")
        assert host.run(f'python -c "{PROBE}"') == "False\n"
