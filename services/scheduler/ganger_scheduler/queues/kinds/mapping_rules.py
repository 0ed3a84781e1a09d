"""YARN's forms of the mappings: the colon-separated lists, and the JSON rules."""

import msgspec

from ganger_scheduler.queues.draft import invalid, located
from ganger_scheduler.queues.kinds.xml import Entry, Keys
from ganger_scheduler.queues.terms import ANY, Acl, Action, Fallback, QueueMapping
from ganger_scheduler.queues.values import EVERYBODY, MAX_LIST, make_acl, one_of, quoted, split

JSON_KEY = "mapping-rule-json"
FILE_KEY = "mapping-rule-json-file"
FORMAT_KEY = "mapping-rule-format"
BY_NAME_KEY = "yarn.scheduler.queue-placement-rules.app-name"

_UNDER_PARENT = {
    "user": "%user",
    "applicationName": "%application",
    "primaryGroup": "%primary_group",
    "primaryGroupUser": "%primary_group.%user",
    "secondaryGroup": "%secondary_group",
    "secondaryGroupUser": "%secondary_group.%user",
}
_POLICIES = (*_UNDER_PARENT, "specified", "defaultQueue", "setDefaultQueue", "custom", "reject")
_policy = one_of({word: word for word in _POLICIES})
_type = one_of({word: word for word in ("user", "group", "application")})
_fallback = one_of(
    {"skip": Fallback.SKIP, "placeDefault": Fallback.DEFAULT, "reject": Fallback.REJECT}
)


class _Rule(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    type: str
    matches: str
    policy: str
    parent_queue: str | None = None
    fallback_result: str | None = None
    create: bool | None = None
    value: str | None = None
    custom_placement: str | None = None


class _Rules(msgspec.Struct, forbid_unknown_fields=True):
    rules: list[_Rule]


def is_json(keys: Keys) -> bool:
    return bool(keys.get(FORMAT_KEY, one_of({"legacy": False, "json": True})))


def mappings(entry: Entry) -> tuple[QueueMapping, ...] | None:
    keys = entry.keys
    if not is_json(keys):
        return (*(entry.get(_parse_list) or ()), *(keys.get(BY_NAME_KEY, _parse_by_name) or ()))
    if (rules := keys.get(JSON_KEY, parse_json)) is not None:
        return rules
    if keys.get(FILE_KEY, str):
        raise invalid(f"{FILE_KEY}: this text may not refer to files: give {JSON_KEY}")
    keys.warnings.append(f"{FORMAT_KEY} is json, but neither {JSON_KEY} nor {FILE_KEY} is set")
    return None


def _parse_list(text: str) -> tuple[QueueMapping, ...]:
    found = []
    for entry in split(text):
        parts = [part.strip() for part in entry.split(":")]
        if len(parts) != 3 or parts[0].lower() not in ("u", "g") or not all(parts):
            raise invalid(f"{quoted(entry)} is not u:USER:QUEUE or g:GROUP:QUEUE")
        kind, name, queue = parts
        names = [ANY if name == "%user" else name]
        who = make_acl(names, []) if kind.lower() == "u" else make_acl([], names)
        found.append(QueueMapping(who, queue))
    return tuple(found)


def _parse_by_name(text: str) -> tuple[QueueMapping, ...]:
    found = []
    for entry in split(text):
        name, _, queue = (part.strip() for part in entry.partition(":"))
        if not name or not queue:
            raise invalid(f"{quoted(entry)} is not APPLICATION:QUEUE")
        who, jobs = _subject("application", name)
        found.append(QueueMapping(who, queue, jobs))
    return tuple(found)


def parse_json(text: str) -> tuple[QueueMapping, ...]:
    try:
        rules = msgspec.json.decode(text, type=_Rules, strict=False).rules
    except (msgspec.DecodeError, UnicodeError) as error:
        raise invalid(str(error)[:300]) from None
    if len(rules) > MAX_LIST:
        raise invalid(f"there are more than {MAX_LIST:,} rules")
    found = []
    for number, rule in enumerate(rules, 1):
        with located(f"rule {number}"):
            found.append(_translate(rule))
    return tuple(found)


def _subject(kind: str, matches: str) -> tuple[Acl, frozenset[str]]:
    """The people and the job names that a rule is about."""
    if not matches:
        raise invalid("it is empty")
    if kind == "group":
        if matches == ANY:
            raise invalid("* cannot match groups: use the type user")
        return make_acl([], [matches]), frozenset()
    if matches in (ANY, f"%{kind}"):
        return EVERYBODY, frozenset()
    if kind == "user":
        return make_acl([matches], []), frozenset()
    return EVERYBODY, frozenset([matches])


def _translate(rule: _Rule) -> QueueMapping:
    with located("type"):
        kind = _type(rule.type)
    with located("matches"):
        who, jobs = _subject(kind, rule.matches.strip())
    with located("policy"):
        policy = _policy(rule.policy)
    with located("fallbackResult"):
        fallback = _fallback(rule.fallback_result or "skip")

    def needed(field: str, value: str | None) -> str:
        if not (value := (value or "").strip()):
            raise invalid(f"the policy {policy} needs a {field}")
        return value

    if policy == "reject":
        return QueueMapping(who, "", jobs, Action.REJECT)
    if policy == "setDefaultQueue":
        return QueueMapping(who, needed("value", rule.value), jobs, Action.SET_DEFAULT)
    if policy == "defaultQueue":
        return QueueMapping(who, "%default", jobs, fallback=Fallback.REJECT)
    if policy == "custom":
        queue = needed("customPlacement", rule.custom_placement)
    elif policy == "specified":
        queue = "%specified"
    else:
        queue = ".".join(filter(None, [(rule.parent_queue or "").strip(), _UNDER_PARENT[policy]]))
    return QueueMapping(who, queue, jobs, create=rule.create is not False, fallback=fallback)
