"""Which nodes a pod may run on: `nodeSelector`, `nodeName` and required node affinity."""

from typing import NamedTuple

from ganger.errors import GangerError
from ganger.runtimes import RUNTIME_LABEL, Runtime
from ganger_jobs.documents.fields import Fields

_HOST_LABEL = "kubernetes.io/hostname"
_NAME_FIELD = "metadata.name"
_PARTITION_LABEL = "ganger/partition"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class OtherRuntimeError(GangerError):
    """The job has chosen another runtime, so it needs no warning that this one was passed over."""


class NodeChoice(NamedTuple):
    selector: dict[str, tuple[str, ...]]
    nodes: tuple[str, ...]
    partition: str | None


def read_node_choice(
    pod: Fields, runtime: Runtime, runs_on: tuple[str, ...], *, on_hosts: bool
) -> NodeChoice:
    wanted: list[tuple[str, tuple[str, ...]]] = []
    wanted += [(label, (value,)) for label, value in pod.text_map("nodeSelector").items()]
    if node := pod.word("nodeName"):
        wanted.append((_NAME_FIELD, (node,)))
    wanted += _affinity(pod.child("affinity").child("nodeAffinity").child(_REQUIRED))
    selector: dict[str, tuple[str, ...]] = {}
    for label, values in wanted:
        label = _NAME_FIELD if on_hosts and label == _HOST_LABEL else label
        allowed = set(selector.get(label, values))
        selector[label] = tuple(value for value in values if value in allowed)
        if not selector[label]:
            pod.obstacle(f"no node can meet all that is asked of its label {label}")
    partitions = selector.pop(_PARTITION_LABEL, ())
    if len(partitions) > 1:
        raise pod.error(f"{_PARTITION_LABEL} may name only one partition")
    # Every host runs Linux, though none has Kubernetes' label to say so.
    if on_hosts and "linux" in selector.get("kubernetes.io/os", ()):
        del selector["kubernetes.io/os"]
    if runtime not in (asked := selector.get(RUNTIME_LABEL, (runtime,))):
        message = f"asks for the runtime {' or '.join(asked)}, not {runtime}"
        pod.obstacle(message, error_type=OtherRuntimeError)
    selector[RUNTIME_LABEL] = runs_on
    nodes = selector.pop(_NAME_FIELD, ())
    return NodeChoice(selector, nodes, next(iter(partitions), None))


def _affinity(required: Fields) -> list[tuple[str, tuple[str, ...]]]:
    """A selector can say "this label is one of these". To drop any other rule would misplace."""
    terms = required.children("nodeSelectorTerms")
    alternatives = [_term(term) for term in terms]
    if len(alternatives) <= 1:
        return [rule for rules in alternatives for rule in rules]
    labels = {label for rules in alternatives for label, _ in rules}
    if len(labels) == 1 and all(len(rules) == 1 for rules in alternatives):
        return [(labels.pop(), tuple(value for rules in alternatives for value in rules[0][1]))]
    required.obstacle("several terms are supported only if all test one label", "nodeSelectorTerms")
    return []


def _term(term: Fields) -> list[tuple[str, tuple[str, ...]]]:
    rules = []
    for rule in term.children("matchExpressions") + term.children("matchFields"):
        label, values = rule.word("key", required=True), rule.texts("values")
        if rule.word("operator", required=True).lower() == "in":
            rules.append((label, values))
        else:
            rule.obstacle("only `In` is supported: list the values that will do", "operator")
    return rules
