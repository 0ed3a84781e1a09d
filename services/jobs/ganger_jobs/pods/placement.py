"""Which nodes a pod may run on: `nodeSelector`, `nodeName` and required node affinity."""

from typing import NamedTuple

from ganger.errors import GangerError
from ganger.runtimes import RUNTIME_LABEL, Runtime
from ganger_common.node_affinity import (
    MAX_RULES,
    MAX_VALUES,
    NODE_NAME,
    Affinity,
    NodeRule,
    Operator,
)
from ganger_jobs.documents.fields import Fields

_HOST_LABEL = "kubernetes.io/hostname"
_SYSTEM_LABEL = "kubernetes.io/os"
_PARTITION_LABEL = "ganger/partition"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_TERMS = "nodeSelectorTerms"


class OtherRuntimeError(GangerError):
    """The job has chosen another runtime, so it needs no warning that this one was passed over."""


class NodeChoice(NamedTuple):
    selector: dict[str, tuple[str, ...]]
    nodes: tuple[str, ...]
    partition: str | None
    affinity: Affinity


def read_node_choice(
    pod: Fields, runtime: Runtime, runs_on: tuple[str, ...], *, on_hosts: bool
) -> NodeChoice:
    wanted: list[tuple[str, tuple[str, ...]]] = []
    wanted += [(label, (value,)) for label, value in pod.text_map("nodeSelector").items()]
    if node := pod.word("nodeName"):
        wanted.append((NODE_NAME, (node,)))
    required = pod.child("affinity").child("nodeAffinity").child(_REQUIRED)
    lists, affinity = _split(_read_terms(required, runtime, on_hosts))
    _check(affinity, required)
    wanted += [(rule.label, rule.values) for rule in lists]
    selector: dict[str, tuple[str, ...]] = {}
    for label, values in wanted:
        label = NODE_NAME if on_hosts and label == _HOST_LABEL else label
        allowed = set(selector.get(label, values))
        selector[label] = tuple(value for value in values if value in allowed)
        if not selector[label]:
            pod.obstacle(f"no node can meet all that is asked of its label {label}")
    partitions = selector.pop(_PARTITION_LABEL, ())
    if len(partitions) > 1:
        raise pod.error(f"{_PARTITION_LABEL} may name only one partition")
    # Every host runs Linux, though none has Kubernetes' label to say so.
    if on_hosts and "linux" in selector.get(_SYSTEM_LABEL, ()):
        del selector[_SYSTEM_LABEL]
    if runtime not in (asked := selector.get(RUNTIME_LABEL, (runtime,))):
        message = f"asks for the runtime {' or '.join(asked)}, not {runtime}"
        pod.obstacle(message, error_type=OtherRuntimeError)
    selector[RUNTIME_LABEL] = runs_on
    nodes = selector.pop(NODE_NAME, ())
    return NodeChoice(selector, nodes, next(iter(partitions), None), affinity)


def _read_terms(required: Fields, runtime: Runtime, on_hosts: bool) -> list[list[NodeRule]]:
    """The terms that some node could meet, less the rules that every node does."""
    written = [_read_term(term, on_hosts) for term in required.children(_TERMS)]
    rules = [rule for term in written for rule in term]
    known = {RUNTIME_LABEL: runtime.value} | ({_SYSTEM_LABEL: "linux"} if on_hosts else {})
    # As in Kubernetes, a term without rules is met by no node.
    terms = [
        [rule for rule in term if rule.label not in known]
        for term in written
        if term and all(rule.allows(known[rule.label]) for rule in term if rule.label in known)
    ]
    if written and not terms:
        if any(rule.label == RUNTIME_LABEL and not rule.allows(runtime) for rule in rules):
            message = f"asks for another runtime than {runtime}"
            required.obstacle(message, _TERMS, error_type=OtherRuntimeError)
        else:
            why = f"every host has {_SYSTEM_LABEL}=linux" if rules else "none has a rule"
            required.obstacle(f"no node can meet any of them: {why}", _TERMS)
    return terms if all(terms) else []


def _read_term(term: Fields, on_hosts: bool) -> list[NodeRule]:
    rules = []
    for key in ("matchExpressions", "matchFields"):
        for fields in term.children(key):
            label, values = fields.word("key", required=True), fields.texts("values")
            fields.word("operator", required=True)
            operator = fields.choice("operator", list(Operator)) or Operator.IN
            rule = NodeRule(
                NODE_NAME if on_hosts and label == _HOST_LABEL else label, operator, values
            )
            if fault := rule.fault():
                fields.obstacle(fault)
            elif key == "matchFields" and not (rule.label == NODE_NAME and rule.lists_values):
                fields.obstacle(f"only {NODE_NAME} can be matched here, with In or NotIn")
            else:
                rules.append(rule)
    return rules


def _split(terms: list[list[NodeRule]]) -> tuple[list[NodeRule], Affinity]:
    """What a selector can say, since the node scorer learns from those, and the rest."""
    rules = [rule for term in terms for rule in term]
    lists = [rule for rule in rules if rule.operator is Operator.IN]
    if len(terms) == 1:
        rest = tuple(rule for rule in rules if rule.operator is not Operator.IN)
        return lists, (rest,) if rest else ()
    if len(lists) == len(rules) == len(terms) and len({rule.label for rule in rules}) == 1:
        values = tuple(value for rule in rules for value in rule.values)
        return [NodeRule(rules[0].label, Operator.IN, values)], ()
    return [], tuple(map(tuple, terms))


def _check(affinity: Affinity, required: Fields) -> None:
    rules = [rule for term in affinity for rule in term]
    if len(rules) > MAX_RULES or sum(len(rule.values) for rule in rules) > MAX_VALUES:
        message = f"have more than the limit of {MAX_RULES} rules or {MAX_VALUES:,} values"
        raise required.error(message, _TERMS)
    if any(rule.label == _PARTITION_LABEL for rule in rules):
        required.obstacle(
            f"{_PARTITION_LABEL} may name only one partition: use nodeSelector", _TERMS
        )
