"""One input past each stated limit, sent with no help or check from the SDK."""

import json
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import grpc

import ganger
from ganger import limits
from ganger.transport import bearer
from ganger.v1 import jobs_pb2, nodes_pb2, scheduler_pb2
from ganger.v1.demand_pb2 import Demand
from ganger.v1.task_pb2 import Task
from tests.cluster import unique

MIB = 2**20
SNAPSHOT = {"snapshot": True}


class Excess(NamedTuple):
    service: str
    method: str
    make: Callable[[], object]
    """A message or its bytes; for a stream, a list of them."""
    said: str
    """A pattern for the refusal."""


def _job(replicas=1, kind="CommandJob", pod=None, name=None, **container):
    job = ganger.command_job(["true"], name=name, resources={"vcores": 0})
    group = job["spec"]["replicaSpecs"]["Worker"]
    group["replicas"] = replicas
    group["template"]["spec"]["containers"][0] |= container
    group["template"]["spec"] |= pod or {}
    if kind == "TFJob":
        job |= {"apiVersion": "kubeflow.org/v1", "kind": kind}
        job["spec"] = {"tfReplicaSpecs": {"Worker": group}}
    return json.dumps(job)


def _as_yaml(job):
    return "".join(f"{key}: {json.dumps(value).strip(chr(34))}\n" for key, value in job.items())


def _submit(texts, said, **options):
    def make():
        found = texts()
        files = [{"text": text} for text in ([found] if isinstance(found, str) else found)]
        return jobs_pb2.SubmitJobsRequest(files=files, **{k: v() for k, v in options.items()})

    return Excess("jobs", "JobsService/SubmitJobs", make, said)


def _queues(text, said, name="queues.yaml"):
    def make():
        return scheduler_pb2.ApplyQueueConfigRequest(config={"file_name": name, "text": text()})

    return Excess("scheduler", "SchedulerService/ApplyQueueConfig", make, said)


def _demands(demands, said):
    def make():
        return [scheduler_pb2.OwnerUpdate(frame=SNAPSHOT, owner=unique(), demands=demands())]

    return Excess("scheduler", "SchedulerService/SyncDemands", make, said)


def _demand(said, **request):
    def make():
        fields = {key: value() if callable(value) else value for key, value in request.items()}
        return [Demand(id="d", requests=[{"id": "w", "count": 1} | fields])]

    return _demands(make, said)


def _task(said, make):
    def updates():
        return [nodes_pb2.TasksWanted(frame=SNAPSHOT, owner="o", tasks=[make()])]

    return Excess("nodes", "NodesService/SyncTasks", updates, said)


def _nodes(method, said, **fields):
    kind = getattr(nodes_pb2, f"{method}Request")
    return Excess("nodes", f"NodesService/{method}", lambda: kind(**fields), said)


def _many(count, **fields):
    return [{key: value.format(n) for key, value in fields.items()} for n in range(count)]


def _bomb(levels, leaf="x"):
    lines = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels + 1))
    return "\n".join([f"a0: &a0 {leaf}", *lines])


def _config_map(**data):
    return json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}} | data)


def _nested_queues(depth):
    return "queues: {a: {weight: 1, " * depth + "ordering: fifo" + "}}" * depth


def _endless(part):
    return [part] * 200


_FROM_MAP = {"envFrom": [{"configMapRef": {"name": "c"}}]}
_MORE = SNAPSHOT | {"more": True}
_DOUBLING = [{"name": f"V{n + 1}", "value": f"$(V{n})$(V{n})"} for n in range(40)]
_PROPERTY = "<property><name>{}</name><value>1</value></property>"

EXCESSES = {
    "a message": _submit(lambda: " " * 33 * MIB, "larger than max"),
    "a message of 300 MiB": _submit(lambda: " " * 300 * MIB, "larger than max"),
    "fields of a message": Excess(
        "scheduler", "SchedulerService/CheckDemands", lambda: b"\n\0" * 15 * MIB, "200,000 fields"
    ),
    "numbers of a message": Excess(
        "scheduler",
        "SchedulerService/SyncDemands",
        lambda: [scheduler_pb2.OwnerUpdate(released_grants=bytes(8 * MIB))],
        "200,000 fields",
    ),
    "an update in parts": Excess(
        "scheduler",
        "SchedulerService/SyncDemands",
        lambda: _endless(scheduler_pb2.OwnerUpdate(frame=_MORE, removed_demands=["x" * MIB])),
        "buffered_mib",
    ),
    "an update of empty items": Excess(
        "nodes",
        "NodesService/SyncTasks",
        lambda: _endless(nodes_pb2.TasksWanted(frame=_MORE, tasks=[Task()] * 50_000)),
        "buffered_mib",
    ),
    "a request id": _submit(_job, "128 characters", request_id=lambda: "x" * 129),
    "a file": _submit(lambda: _job() + " " * limits.MAX_FILE_BYTES, "8,388,608 bytes"),
    "a file of 31 MiB": _submit(lambda: "a: b\n" * (31 * MIB // 5), "8,388,608 bytes"),
    "values of a file": _submit(lambda: f"[{'[],' * 2_000_000}1]", "1,500,000 lines"),
    "values of a YAML file": _submit(lambda: "- a\n" * 2_000_000, "1,500,000 lines"),
    "nesting in JSON": _submit(lambda: "[" * 10**6, "64 levels"),
    "nesting in YAML": _submit(lambda: "a: " + "[" * 10**6, "64 levels"),
    "aliases": _submit(lambda: _bomb(9), "aliases expand"),
    "aliases of long text": _submit(lambda: _bomb(3, "x" * MIB), "aliases expand"),
    "jobs in JSON": _submit(lambda: _job() * 10_001, "10,000 jobs"),
    "jobs in YAML": _submit(lambda: f"---\n{_as_yaml(json.loads(_job()))}" * 10_001, "10,000 jobs"),
    "jobs in files": _submit(lambda: [_job()] * 10_001, "10,000 jobs"),
    "documents": _submit(lambda: "{}" * 30_001, "30,000 documents"),
    "replicas of a submission": _submit(lambda: _job(10_000) * 11, "100,000 replicas"),
    "replicas of a job": _submit(lambda: _job(2**31 - 1), "limit of 10,000"),
    "replicas of a TFJob": _submit(lambda: _job(2001, "TFJob"), "limit of 2,000"),
    "a name": _submit(lambda: _job(name="a" * 64), "63 characters"),
    "containers": _submit(lambda: _job(pod={"containers": _many(33, name="c{}")}), "32"),
    "variables": _submit(lambda: _job(env=_many(2001, name="V{}")), "2,000"),
    "variables of --env": _submit(_job, "2,000", env=lambda: {f"V{n}": "" for n in range(60_000)}),
    "mounts": _submit(lambda: _job(volumeMounts=_many(101, name="v", mountPath="/{}")), "100"),
    "arguments": _submit(lambda: _job(args=["a"] * 10_001), "10,000 items"),
    "an argument": _submit(lambda: _job(args=["a" * 2**17]), "131,071 bytes"),
    "an expanded variable": _submit(
        lambda: _job(env=[{"name": "V0", "value": "x"}, *_DOUBLING]), "131,071 bytes"
    ),
    "a replica": _submit(lambda: _job(args=["a" * 10**5] * 21), "2,097,152 bytes"),
    "all replicas": _submit(lambda: _job(10_000, args=["a" * 30_000]), "268,435,456 bytes"),
    "copied values": _submit(
        lambda: (
            _config_map(data={f"V{n}": "x" * 10**5 for n in range(10)}) + _job(**_FROM_MAP) * 70
        ),
        "67,108,864 bytes",
    ),
    "a script": _submit(_job, "1,048,576", scripts=lambda: [{"content": b"x" * (MIB + 1)}]),
    "mentions of scripts": _submit(
        lambda: _job(command=["sh", "-c", "sh /a.sh;" * 513]), "512 times"
    ),
    "a working directory": _submit(_job, "longer than", working_directory=lambda: "/a" * MIB),
    "a selector": _submit(
        lambda: _job(pod={"nodeSelector": {"a": "x" * 2 * MIB}}), "asks of nodes is over"
    ),
    "a grace period": _submit(
        _job, "limits.grace_seconds", scheduling=lambda: {"grace_seconds": 601}
    ),
    "a time limit": _submit(_job, "10,000,000,000 s", time_limit_seconds=lambda: 1e11),
    "a queue file": _queues(lambda: "#" * 20 * MIB, "8,388,608 bytes"),
    "queues": _queues(
        lambda: "queues:\n" + "".join(f"  q{n}: {{weight: 1}}\n" for n in range(10_001)), "10,000"
    ),
    "levels of queues": _queues(lambda: _nested_queues(33), "levels"),
    "elements": _queues(
        lambda: f"<configuration>{'<a/>' * 200_001}</configuration>", "200,000", "a.xml"
    ),
    "a key": _queues(
        lambda: (
            "<configuration>%s</configuration>"  # noqa: UP031
            % _PROPERTY.format("yarn.scheduler.capacity." + "a" * 1001)
        ),
        "1,000",
        "a.xml",
    ),
    "requests": _demands(lambda: [Demand(id="d", requests=_many(1001, id="{}"))], "1,000 requests"),
    "a demand": _demand("1,048,576 bytes", nodes=lambda: ["n" * 200] * 40_000),
    "slots": _demand("100,000 slots", count=2**32 - 1),
    "resources": _demand("32 resources", resources={f"r{n}": 1 for n in range(33)}),
    "ports": _demand("1,024 ports", ports=1025),
    "an amount": _demand("1,000,000,000,000", resources={"vcores": 1e13}),
    "demands to check": Excess(
        "scheduler",
        "SchedulerService/CheckDemands",
        lambda: scheduler_pb2.CheckDemandsRequest(demands=[Demand()] * 10_001),
        "10,000 demands",
    ),
    "a task": _task(
        "3,670,016 bytes", lambda: Task(id="t", grant_id=1, files=[{"content": bytes(8 * MIB)}])
    ),
    "a task's id": _task("128", lambda: Task(id="t" * 129, grant_id=1)),
    "labels": _nodes(
        "LabelNodes", "256 labels", nodes=["node-0"], labels={f"l{n}": "" for n in range(257)}
    ),
    "GPUs": _nodes(
        "ResizeNodes", "1,024", resizes=[{"node": "node-0", "resources": {"gpu": 1025}}]
    ),
    "a deadline": _nodes("DrainNodes", "10,000,000,000", nodes=["node-0"], deadline_seconds=1e11),
}


class Refusal(NamedTuple):
    message: str
    seconds: float
    mib: float
    """How far the service's peak memory rose."""


def send(cluster, excess):
    made, config = excess.make(), cluster.config
    data = [_bytes(each) for each in made] if isinstance(made, list) else _bytes(made)
    process = Path(f"/proc/{cluster.pid(excess.service)}")
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(getattr(config, excess.service), options) as channel:
        grpc.channel_ready_future(channel).result()
        (process / "clear_refs").write_text("5")
        before, began = _peak_mib(process), time.monotonic()
        over = threading.Event()
        try:
            path, metadata = f"/ganger.v1.{excess.method}", bearer(config)
            if isinstance(data, bytes):
                message = f"accepted: {channel.unary_unary(path)(data, metadata=metadata)!r:.200}"
            else:
                replies = channel.stream_stream(path)(
                    _then_wait(data, over), metadata=metadata, timeout=20
                )
                texts = (reply.decode(errors="replace") for reply in replies)
                message = next(text for text in texts if re.search(excess.said, text))
                replies.cancel()
        except grpc.RpcError as error:
            message = error.details()
        finally:
            over.set()
        return Refusal(message, time.monotonic() - began, _peak_mib(process) - before)


def _then_wait(updates, over):
    yield from updates
    over.wait()


def _bytes(message):
    return message if isinstance(message, bytes) else message.SerializeToString()


def _peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) / 1024
