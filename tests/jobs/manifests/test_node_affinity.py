"""Required node affinity, from a manifest to the nodes on which the engine places it."""

import json

import pytest

from ganger.v1 import demand_pb2
from ganger_common.demand_checks import fault_in
from ganger_jobs.model.stored import dump_spec, load_spec
from ganger_scheduler.core.convert import engine_demand
from tests.jobs.manifests import test_runtimes as runtimes
from tests.jobs.manifests.builders import manifest, read, refusal
from tests.scheduler.engine.harness import Harness, node

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
LABELS = {
    "a": {"health": "bad", "cores": "8"},
    "b": {"health": "good", "cores": "+064", "zone": "east"},
    "c": {"health": "", "cores": "8.5", "zone": "west"},
    "d": {},
}


def rule(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def term(*rules, fields=()):
    return {"matchExpressions": list(rules), "matchFields": list(fields)}


def job(*terms, **pod):
    pod["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}
    return manifest(counts={"Worker": 4}, pod=pod, resources={"limits": {"nvidia.com/gpu": 1}})


def nodes_for(document, runtime):
    """Where its replicas go one by one, when each node has room for one."""
    spec = load_spec(dump_spec(runtimes.read(document, on=runtime).spec))
    demand = demand_pb2.Demand(id="j", user="ada", queue="a", requests=spec.resource_requests())
    assert not fault_in(demand)
    traits = {"ganger/runtime": runtime, "ganger/taints": ""}
    nodes = []
    for name, labels in LABELS.items():
        kubelets = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        labels = labels | traits | (kubelets if runtime == "kubernetes" else {})
        nodes.append(node(name, 1, labels=labels, ports=9))
    world = Harness(nodes=nodes)
    world.put(engine_demand("j", demand, {}))
    world.advance()
    return "".join(sorted(grant.node for grant in world.running("j")))


@pytest.mark.parametrize("runtime", ["process", "podman", "kubernetes"])
@pytest.mark.parametrize(
    ("document", "nodes"),
    [
        (job(), "abcd"),
        (job(term(rule("health", "In", "bad", "good"))), "ab"),
        (job(term(rule("health", "NotIn", "bad", "testing"))), "bcd"),
        (job(term(rule("health", "Exists"))), "abc"),
        (job(term(rule("health", "DoesNotExist"))), "d"),
        (job(term(rule("cores", "Gt", "8"))), "b"),
        (job(term(rule("cores", "lt", 64))), "a"),
        (job(term(rule("health", "Exists"), rule("zone", "NotIn", "east"))), "ac"),
        (job(term(rule("zone", "In", "east", "west"), rule("zone", "NotIn", "east"))), "c"),
        (job(term(rule("zone", "In", "east")), term(rule("health", "In", "bad"))), "ab"),
        (job(term(), term(rule("zone", "DoesNotExist"))), "ad"),
        (job(term(fields=[rule("metadata.name", "NotIn", "a")])), "bcd"),
        (job(term(fields=[rule("metadata.name", "In", "a")]), term(rule("zone", "Exists"))), "abc"),
        (job(term(rule("kubernetes.io/hostname", "NotIn", "b", "c"))), "ad"),
        (job(term(rule("kubernetes.io/os", "Exists")), term(rule("zone", "Exists"))), "abcd"),
        (job(term(rule("kubernetes.io/os", "NotIn", "linux")), term(rule("zone", "Exists"))), "bc"),
        (
            job(
                term(rule("cores", "Exists")),
                term(rule("x", "Exists")),
                nodeSelector={"zone": "west"},
            ),
            "c",
        ),
        (job(term(rule("health", "NotIn", "bad")), nodeName="a"), ""),
    ],
)
def test_a_job_runs_on_just_the_nodes_that_kubernetes_would_allow(document, nodes, runtime):
    assert nodes_for(document, runtime) == nodes


def test_a_rule_may_rule_out_a_runtime():
    document = job(term(rule("ganger/runtime", "NotIn", "podman")))
    found = runtimes.read(document, on="podman process")
    assert found.spec.runtime == "process"
    assert "not podman" not in "".join(found.warnings)


def test_the_kubelet_gets_the_rules_as_the_api_server_takes_them():
    document = job({"matchExpressions": [rule("cores", "gt", 8), rule("zone", "Exists")]})
    pod = runtimes.pod_of(runtimes.tasks(document)["j-worker-0"])
    assert pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] == [
        {"matchExpressions": [rule("cores", "Gt", "8"), rule("zone", "Exists")]}
    ]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ([term(rule("a", "Near", "x"))], "matchExpressions[0].operator: must be one of In, NotIn"),
        ([term(rule("a", "NotIn"))], "matchExpressions[0]: NotIn needs at least one value"),
        ([term(rule("a", "Exists", "x"))], "Exists takes no values"),
        ([term(rule("a", "Gt", "1", "2"))], "Gt takes one value, a whole number"),
        ([term(rule("a", "Lt", "8Gi"))], "Lt takes one value, a whole number"),
        ([term(rule("a", "Lt", str(2**63)))], "Lt takes one value, a whole number"),
        ([term(fields=[rule("spec.x", "In", "a")])], "only metadata.name can be matched here"),
        ([term()], "no node can meet any of them: none has a rule"),
        ([term(rule("ganger/partition", "NotIn", "a"))], "may name only one partition"),
        ([term(rule("a", "Exists"))] * 257, "more than the limit of 256 rules"),
        ([term(rule("a", "NotIn", *map(str, range(5001))))] * 2, "or 10,000 values"),
    ],
)
def test_rules_that_make_no_sense_are_refused(terms, cause):
    assert cause in refusal(job(*terms))


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([], "a term has no rules"),
        ([{"label": "a"}], "no known operator"),
        ([{"label": "a", "operator": demand_pb2.NODE_OPERATOR_GT}], "Gt takes one value"),
        ([{"label": "a", "operator": demand_pb2.NODE_OPERATOR_EXISTS}] * 257, "256 rules"),
    ],
)
def test_the_scheduler_refuses_them_too(rules, cause):
    request = demand_pb2.ResourceRequest(count=1, affinity=[{"rules": rules}])
    assert cause in fault_in(demand_pb2.Demand(user="ada", requests=[request]))


def test_a_job_that_was_stored_without_affinity_opens():
    spec = read(manifest()).spec
    stored = json.loads(dump_spec(spec))
    del stored[1]["groups"][0]["affinity"]
    assert load_spec(json.dumps(stored)) == spec
