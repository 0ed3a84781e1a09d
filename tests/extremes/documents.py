"""Manifests and queue files, with any of their fields driven to extremes."""

import copy
import json
import math
from xml.sax.saxutils import escape

from defusedxml import ElementTree

from ganger_jobs.documents.schema import shapes
from ganger_jobs.frameworks import FRAMEWORKS
from ganger_scheduler.queues.yaml import keys as yaml_keys
from tests.cluster import REPOSITORY
from tests.extremes import values
from tests.extremes.messages import MOST_BYTES, brief

MOST_REAL_REPLICAS = 3
_LISTS = {"command", "args", "values", "tolerations", "rdzvConf", "items", "sources", "ports"}
_LISTS |= {"env", "envFrom", "volumes", "volumeMounts", "containers", "initContainers"}
_MAPS = {"labels", "annotations", "nodeSelector", "limits", "requests", "overhead", "data"}
_MAPS |= {"user_weights", "max_allocation", "max_parallel_jobs_by_user", "partitions", "queues"}
_UNITS = ("", "", "%", "s", "ms", "d", "Mi", "Ei", "m", "w")


def _leaf(rng, like=None):
    roll = rng.random()
    if isinstance(like, bool) or roll < 0.05:
        return rng.choice((True, False, None, [], {}))
    if roll < (0.9 if isinstance(like, int) else 0.15 if isinstance(like, str) else 0.45):
        return values.integer(rng)
    if roll > 0.75 and math.isfinite(number := values.number(rng)):
        return f"{rng.choice((number, values.integer(rng)))}{rng.choice(_UNITS)}"
    return values.text(rng)


def _multiply(rng, holder):
    """Many more like one of its items."""
    key = rng.choice(list(holder)) if isinstance(holder, dict) else rng.randrange(len(holder))
    body = json.dumps(holder[key])
    times = values.count(rng, MOST_BYTES // (len(body) + len(str(key))))
    for index in range(times):
        item = json.loads(body)
        for name in ("name", "mountPath", "path", "key") if isinstance(item, dict) else ():
            if isinstance(item.get(name), str):
                item[name] = f"{item[name]}{index}"
        if isinstance(holder, dict):
            holder[values.numbered(key, index)] = item
        else:
            holder.append(item)
    return f"*{times}"


def _distort(rng, mapping, fields_of, kind):
    """`fields_of(kind)` gives the fields that it may have, each with its own kind or ""."""
    known = fields_of(kind)
    inner = [key for key, value in mapping.items() if isinstance(value, dict | list)]
    key = rng.choice([*known, *mapping, *inner * (len(known) // 3 + 1)] or [values.text(rng, 300)])
    inner_kind, value = known.get(key, ""), mapping.get(key)
    if value is None and (inner_kind or key in _LISTS | _MAPS):
        item = {} if inner_kind or key in _MAPS else "a"
        value = mapping[key] = [item] if key in _LISTS else item
    if isinstance(value, dict | list) and value and rng.random() < 0.12:
        return key + _multiply(rng, value)
    if isinstance(value, list) and value:
        index = rng.randrange(len(value))
        if isinstance(value[index], dict):
            return f"{key}[].{_distort(rng, value[index], fields_of, inner_kind)}"
        value[index] = _leaf(rng, value[index])
        return f"{key}[]={brief(value[index])}"
    if isinstance(value, dict):
        return f"{key[:30]}.{_distort(rng, value, fields_of, inner_kind)}"
    mapping[key] = _leaf(rng, value)
    return f"{key[:30]}={brief(mapping[key])}"


def _pod(container_name):
    container = {
        "name": container_name,
        "image": "image",
        "command": ["true"],
        "args": ["$(A)"],
        "env": [{"name": "A", "value": "a"}],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "resources": {"limits": {"cpu": 1, "memory": "64Mi"}},
        "volumeMounts": [{"name": "settings", "mountPath": "/tmp/settings"}],
    }
    volumes = [{"name": "settings", "configMap": {"name": "settings"}}]
    pod = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}
    return {"metadata": {"labels": {"a": "a"}}, "spec": pod}


def manifest(rng):
    """The text of a job with its config map, and what is extreme in it."""
    kind = rng.choice([each for each in FRAMEWORKS.values() if each.kind != "IMRUJob"])
    groups = {
        name: {"replicas": 1, "template": _pod(kind.main_container or "main")}
        for name in {"MPIJob": kind.types}.get(kind.kind, ["Worker"])
    }
    policy = {"backoffLimit": 1, "activeDeadlineSeconds": 600, "ttlSecondsAfterFinished": 600}
    job = {"apiVersion": kind.api_versions[0], "kind": kind.kind}
    job |= {"metadata": {"generateName": "odd-"}}
    job |= {"spec": {"runPolicy": policy, kind.specs_field: groups}}
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    settings |= {"data": {"B": "b"}}
    own = {
        "Job": {"metadata": "ObjectMeta", "spec": "Spec"},
        "Spec": shapes()["JobSpec"] | shapes().get(kind.kind, {}) | {kind.specs_field: "Groups"},
        "Groups": dict.fromkeys(groups, "ReplicaSpec"),
    }
    worker = groups["Worker"]
    pod = worker["template"]["spec"]
    starts = [(job, "Job"), (settings["data"], ""), (policy, "RunPolicy"), (worker, "ReplicaSpec")]
    starts += [(pod, "PodSpec"), (pod["containers"][0], "Container")] * 2
    said = [kind.kind]
    if rng.random() < 0.15:
        worker["replicas"] = values.count(rng)
        said.append(f"replicas={worker['replicas']}")
    for _ in range(rng.choice((1, 1, 2, 3))):
        mapping, shape = rng.choice(starts)
        said.append(_distort(rng, mapping, lambda k: own.get(k) or shapes().get(k, {}), shape))
    _keep_crowds_off_the_real_node(groups)
    return f"{json.dumps(settings)}\n{json.dumps(job, ensure_ascii=False)}", ", ".join(said)


def _keep_crowds_off_the_real_node(groups):
    groups = [group for group in groups.values() if isinstance(group, dict)]
    few = [str(count) for count in range(MOST_REAL_REPLICAS + 1)]
    if len(groups) > 2 or any(str(group.get("replicas", 1)) not in few for group in groups):
        for group in groups:
            group["template"]["spec"]["nodeSelector"] = {"odd": "yes"}


CALM = {"weight": 1, "preemptible": False, "submit": ["daemon"], "max_parallel_jobs": 100}
"""The neighbour's queue, which no change that is applied touches."""
_QUEUE_FIELDS = {
    "Top": dict.fromkeys(sorted(yaml_keys.AT_TOP), "")
    | {"preemption": "Preemption", "tuning": "Tuning"},
    "Tuning": dict.fromkeys(yaml_keys.TUNING_KEYS, ""),
    "Preemption": dict.fromkeys(yaml_keys.PREEMPTION_KEYS, ""),
    "Queue": dict.fromkeys(sorted(yaml_keys.IN_QUEUE), "") | {"queues": "Queues"},
    "Queues": dict.fromkeys(["default", "other", "third"], "Queue"),
}


def plain_queues():
    leaves = {"default": {"weight": 1}, "other": {"weight": 1}, "third": {"weight": 1}}
    odd = {"weight": 1, "queues": leaves}
    return {"preemption": {"grace": "1s"}, "queues": {"calm": copy.deepcopy(CALM), "odd": odd}}


def queue_file(rng):
    """A name, a text, what is extreme in it, and whether it leaves the neighbour's queue alone."""
    if rng.random() < 0.2:
        return "queues.xml", *_hadoop_file(rng), False
    top = plain_queues()
    odd = top["queues"]["odd"]
    starts = [(top["preemption"], "Preemption"), (odd, "Queue"), (odd["queues"], "Queues")]
    starts += [(odd["queues"]["default"], "Queue")] * 3 + [(top, "Top")]
    chosen = [rng.choice(starts) for _ in range(rng.choice((1, 1, 2)))]
    said = [_distort(rng, each, lambda k: _QUEUE_FIELDS.get(k, {}), kind) for each, kind in chosen]
    harmless = all(kind != "Top" for _, kind in chosen)
    return "queues.yaml", json.dumps(top, ensure_ascii=False), ", ".join(said), harmless


def _hadoop_file(rng):
    example = ElementTree.parse(REPOSITORY / "examples/queues/capacity-scheduler.xml")
    keys = {each.findtext("name"): each.findtext("value") for each in example.iter("property")}
    keys[key := rng.choice(list(keys))] = value = str(_leaf(rng))
    pairs = (f"<name>{name}</name><value>{escape(text)}</value>" for name, text in keys.items())
    body = "".join(f"<property>{pair}</property>\n" for pair in pairs)
    return f"<configuration>\n{body}</configuration>", f"{key[-40:]}={brief(value)}"
