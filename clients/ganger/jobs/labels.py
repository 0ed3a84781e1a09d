"""Jobs' labels, and selectors of them in Kubernetes' syntax."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ganger.errors import invalid

MAX_LABELS = 64
MAX_SELECTOR = 4096
_MAX_RULES, _MAX_VALUES = 32, 500
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}")
_VALUE = re.compile(rf"(?:{_WORD})?")
_SPELLING = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_TERM = re.compile(r"(?:[^,()]|\([^()]*\))*")
_PRESENCE = re.compile(r"(!?)\s*([^\s=!<>()]+)")
_COMPARISON = re.compile(r"([^\s=!<>()]+)\s*(==?|!=|<|>)\s*([^\s=!<>()]*)")
_MEMBERSHIP = re.compile(r"([^\s=!<>()]+)\s+(in|notin)\s*\(([^()]*)\)", re.IGNORECASE)


class Rule(NamedTuple):
    """The job has the label, with one of the values or within the bounds if any are given."""

    key: str
    values: tuple[str, ...] = ()
    negated: bool = False
    above: int | None = None
    below: int | None = None


def fault_in_label(key: str, value: str) -> str:
    if not _KEY.fullmatch(key):
        return f"{key!r:.80} is not a label's name: use {_SPELLING}"
    if not _VALUE.fullmatch(value):
        return f"{value!r:.80} is not a label's value: use {_SPELLING}"
    return ""


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise invalid(f"a job may have at most {MAX_LABELS} labels")
    for key, value in labels.items():
        if fault := fault_in_label(key, value):
            raise invalid(fault)


def parse_selector(text: str) -> list[Rule]:
    """A job must meet all the rules. There is at least one."""
    if not text.strip():
        raise invalid("the selector is empty: write one such as sweep=lr")
    if len(text) > MAX_SELECTOR:
        raise invalid(f"the selector is over the limit of {MAX_SELECTOR:,} characters")
    rules, start = [], 0
    while start <= len(text):
        term = _TERM.match(text, start)
        assert term is not None
        if text[term.end() : term.end() + 1] not in ("", ","):
            raise invalid(f"the selector {text!r:.80} has a bracket without its partner")
        rules.append(_rule(term[0].strip()))
        start = term.end() + 1
    if len(rules) > _MAX_RULES or sum(len(rule.values) for rule in rules) > _MAX_VALUES:
        raise invalid(f"a selector may have at most {_MAX_RULES} terms and {_MAX_VALUES} values")
    return rules


def _rule(term: str) -> Rule:
    if found := _MEMBERSHIP.fullmatch(term):
        if not found[3].strip():
            raise invalid(f"the selector's {term!r:.80} lists no value")
        values = tuple(value.strip() for value in found[3].split(","))
        rule = Rule(found[1], values, negated=found[2].lower() == "notin")
    elif found := _COMPARISON.fullmatch(term):
        key, sign, value = found.groups()
        if sign not in ("<", ">"):
            rule = Rule(key, (value,), negated=sign == "!=")
        elif re.fullmatch(r"[0-9]{1,18}", value):
            rule = Rule(key, above=int(value)) if sign == ">" else Rule(key, below=int(value))
        else:
            raise invalid(f"the selector's {term!r:.80} needs a whole number after {sign}")
    elif found := _PRESENCE.fullmatch(term):
        rule = Rule(found[2], negated=bool(found[1]))
    else:
        forms = "K=V, K!=V, K in (V,W), K notin (V,W), K>N, K<N, K or !K"
        raise invalid(f"the selector's {term!r:.80} is none of {forms}")
    for value in rule.values or ("",):
        if fault := fault_in_label(rule.key, value):
            raise invalid(f"in the selector, {fault}")
    return rule
