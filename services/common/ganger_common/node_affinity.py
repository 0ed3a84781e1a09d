"""Required node affinity, with Kubernetes' meaning: a node must meet every rule of some term."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from ganger.limits import MAX_NAME
from ganger.v1 import demand_pb2

MAX_RULES = 256
"""Of all of a demand's requests together."""
MAX_VALUES = 10_000
"""Of all of one request's rules together."""
NODE_NAME = "metadata.name"
"""In place of a label: the node's name."""
_INTEGER = re.compile(r"[+-]?0*[0-9]{1,19}")
_VALUES_SHOWN = 5


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GT = "Gt"
    LT = "Lt"


_NUMBERS = {each: demand_pb2.NodeOperator.Value(f"NODE_OPERATOR_{each.name}") for each in Operator}
OPERATORS = {number: each for each, number in _NUMBERS.items()}
"""By their numbers in demand.proto."""


@dataclass(frozen=True)
class NodeRule:
    """One test of one of a node's labels, as in Kubernetes' `matchExpressions`."""

    label: str
    operator: Operator
    values: tuple[str, ...] = ()

    @cached_property
    def listed(self) -> frozenset[str]:
        return frozenset(self.values)

    @property
    def lists_values(self) -> bool:
        return self.operator in (Operator.IN, Operator.NOT_IN)

    def allows(self, value: str | None) -> bool:
        """`value` is None for a node without the label."""
        if self.lists_values:
            return (value in self.listed) == (self.operator is Operator.IN)
        if self.operator in (Operator.EXISTS, Operator.DOES_NOT_EXIST):
            return (value is not None) == (self.operator is Operator.EXISTS)
        number, bound = _integer(value or ""), _integer(self.values[0])
        if number is None or bound is None:
            return False
        return number > bound if self.operator is Operator.GT else number < bound

    def holds_on(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.allows(name if self.label == NODE_NAME else labels.get(self.label))

    def fault(self) -> str:
        """Why it makes no sense, or nothing if it does."""
        if not self.label or max(map(len, (self.label, *self.values))) > MAX_NAME:
            return f"a label has 1 to {MAX_NAME} characters, and a value no more"
        if self.lists_values:
            return "" if self.values else f"{self.operator} needs at least one value"
        if self.operator in (Operator.EXISTS, Operator.DOES_NOT_EXIST):
            return f"{self.operator} takes no values" if self.values else ""
        if len(self.values) != 1 or _integer(self.values[0]) is None:
            return f"{self.operator} takes one value, a whole number"
        return ""

    def __str__(self) -> str:
        values = [*self.values[:_VALUES_SHOWN], *["..."] * (len(self.values) > _VALUES_SHOWN)]
        return f"{self.label} {self.operator} {'|'.join(values)}".rstrip()


Affinity = tuple[tuple[NodeRule, ...], ...]
"""The terms. Without any, every node will do."""


def meets(affinity: Affinity, name: str, labels: Mapping[str, str]) -> bool:
    return not affinity or any(all(r.holds_on(name, labels) for r in term) for term in affinity)


def from_terms(terms: Iterable[demand_pb2.NodeTerm]) -> Affinity:
    return tuple(tuple(map(from_rule, term.rules)) for term in terms)


def from_rule(rule: demand_pb2.NodeRule) -> NodeRule:
    return NodeRule(rule.label, OPERATORS[rule.operator], tuple(rule.values))


def to_terms(affinity: Affinity) -> list[demand_pb2.NodeTerm]:
    return [demand_pb2.NodeTerm(rules=map(_to_rule, term)) for term in affinity]


def _to_rule(rule: NodeRule) -> demand_pb2.NodeRule:
    operator = _NUMBERS[rule.operator]
    return demand_pb2.NodeRule(label=rule.label, operator=operator, values=rule.values)


def _integer(text: str) -> int | None:
    """Kubernetes compares 64-bit integers, and takes nothing else for a number."""
    number = int(text) if len(text) <= MAX_NAME and _INTEGER.fullmatch(text) else None
    return number if number is not None and -(2**63) <= number < 2**63 else None
