"""What a bad user, admin or host does. Each case notes what it sends before it sends it."""

import asyncio
import contextlib
import json

import grpc

import ganger
from ganger.duplex import exchange
from ganger.errors import GangerError
from ganger.frames import joined, split
from ganger.transport import translated
from ganger.v1 import history_pb2, jobs_pb2, nodes_pb2, scheduler_pb2, task_pb2, tokens_pb2
from ganger.v1.demand_pb2 import Demand
from ganger.v1.stream_pb2 import Frame
from ganger_common.settings import GRACE_SECONDS
from ganger_jobs.manifests.reader import SubmitOptions, read_manifests
from ganger_jobs.model.fleet import Fleet
from ganger_jobs.site import Site
from ganger_scheduler import queues
from tests.extremes import documents, hosts, parsers
from tests.extremes.messages import distort

USER = "nobody"
PATIENCE = 120
STREAM_SECONDS = 0.1
_SERVICES = {
    "jobs": jobs_pb2.DESCRIPTOR.services_by_name["JobsService"],
    "nodes": nodes_pb2.DESCRIPTOR.services_by_name["NodesService"],
    "scheduler": scheduler_pb2.DESCRIPTOR.services_by_name["SchedulerService"],
    "history": history_pb2.DESCRIPTOR.services_by_name["HistoryService"],
    "tokens": tokens_pb2.DESCRIPTOR.services_by_name["TokensService"],
}
METHODS = [(stub, method) for stub, service in _SERVICES.items() for method in service.methods]
_FOR_ADMINS = {"ResizeNodes", "ResetNodes", "LabelNodes", "DrainNodes", "UndrainNodes"}
_FOR_ADMINS |= {"SetGpuDisabled", "RemoveNodes", "PreviewChange", "IssueToken", "ListTokens"}


class Cases:
    def __init__(self, user, admin, agent):
        self._user, self._admin, self._agent = user.connection, admin.connection, agent
        self._admin_client = admin
        self._job = jobs_pb2.JobRef(name="none")
        self._owners = 0
        self._queues = documents.plain_queues()
        self.note = ""

    def choose(self, rng):
        weights = {self.manifest: 8, self.request: 8, self.queues: 3, self.node_report: 2}
        weights |= {self.demands_and_tasks: 3, self.options: 2, self.parsers: 1}
        return rng.choices(list(weights), list(weights.values()))[0]

    async def manifest(self, rng):
        text, self.note = _mostly_readable(rng, documents.manifest, _read_manifest)
        await self._submit(jobs_pb2.SubmitJobsRequest(files=[{"name": "odd.json", "text": text}]))

    async def options(self, rng):
        file = ganger.jobs.manifests.manifest_file(ganger.command_job(["true"]))
        request = jobs_pb2.SubmitJobsRequest(files=[file], working_directory="/")
        self.note = distort(rng, request)
        if len(request.files) > documents.MOST_REAL_REPLICAS:
            crowd = ganger.command_job(["true"], resources="cpu=0", node_selector={"odd": "yes"})
            for each in request.files:
                each.text = ganger.jobs.manifests.manifest_file(crowd).text
        await self._submit(request)

    async def _submit(self, request):
        answer = await _call(self._user, self._user.jobs.SubmitJobs, request)
        for job in answer.jobs[:1]:
            self._job = jobs_pb2.JobRef(name=job.name, namespace=job.namespace)

    async def queues(self, rng):
        name, text, self.note, harmless = _mostly_readable(rng, documents.queue_file, _read_queues)
        config, scheduler = {"file_name": name, "text": text}, self._admin.scheduler
        request = scheduler_pb2.ApplyQueueConfigRequest(config=config, validate_only=not harmless)
        if harmless:
            await self._restore_queues()
        await _call(self._admin, scheduler.ApplyQueueConfig, request)
        if harmless:
            self._queues = json.loads(text)
        else:
            preview = scheduler_pb2.PreviewChangeRequest(config=config)
            await _call(self._admin, scheduler.PreviewChange, preview)

    async def _restore_queues(self):
        """A queue has to be stopped before it is removed, and then stays so until it is told."""
        self._queues["queues"]["odd"]["state"] = "stopped"
        plain = documents.plain_queues()
        for queue in (odd := plain["queues"]["odd"], *odd["queues"].values()):
            queue["state"] = "running"
        with contextlib.suppress(GangerError):
            for file in (self._queues, plain):
                config = {"file_name": "queues.yaml", "text": json.dumps(file)}
                request = scheduler_pb2.ApplyQueueConfigRequest(config=config)
                await _call(self._admin, self._admin.scheduler.ApplyQueueConfig, request)
            self._queues = documents.plain_queues()

    async def node_report(self, rng):
        self.note = self._agent.report(rng)

    async def parsers(self, rng):
        self.note = ""
        for _ in range(50):
            parsers.fuzz(rng)

    async def request(self, rng):
        stub, method = rng.choice(METHODS)
        request = method.input_type._concrete_class()
        self._make_plausible(rng, request)
        self.note = f"{method.name}: {distort(rng, request)}"
        who = self._admin if method.name in _FOR_ADMINS else self._user
        send = getattr(getattr(who, stub), method.name)
        if not method.server_streaming:
            await _call(who, send, request)
            return
        if method.client_streaming:
            replies = exchange(call := send(metadata=who.metadata), _then_silence(request))
        else:
            replies = call = send(request, metadata=who.metadata)
        try:
            with contextlib.suppress(TimeoutError), translated():
                async with asyncio.timeout(STREAM_SECONDS):
                    async for _ in replies:
                        pass
        finally:
            call.cancel()

    def _make_plausible(self, rng, request):
        """So that it gets past the first checks, to the code that acts on it."""
        fields, node = request.DESCRIPTOR.fields_by_name, rng.choice(hosts.NAMES[1:])
        sizes = {"resources": {"vcores": 4}}
        plausible = {
            "JobRef": {"name": self._job.name},
            "WatchJobsRequest": {"jobs": [self._job]},
            "ExecReplicaRequest": {"command": {"job": self._job, "command": ["true"]}},
            "GetNodeRequest": {"name": node},
            "ResizeNodesRequest": {"resizes": [{"node": node} | sizes]},
            "PreviewChangeRequest": {"nodes": [{"name": node} | sizes]},
            "SetGpuDisabledRequest": {"node": node},
            "ReadTaskLogRequest": {"node": "node-0", "query": {"task_id": "t"}},
            "CheckDemandsRequest": {"demands": [_demand("check")]},
            "IssueTokenRequest": {"user": "odd", "role": "user"},
            "RevokeTokensRequest": {},
            "CapacityUpdate": {},
        }.get(request.DESCRIPTOR.name)
        if plausible is None:
            known = {"job": self._job, "nodes": [node], "frame": {"snapshot": True}}
            plausible = {name: value for name, value in known.items() if name in fields}
        request.MergeFrom(type(request)(**plausible))

    async def demands_and_tasks(self, rng):
        """As a program that is its own jobs service."""
        self._owners += 1
        user, frame, owner = self._user, Frame(snapshot=True), f"odd-{self._owners}"
        wanted = scheduler_pb2.OwnerUpdate(frame=frame, owner=owner, demands=[_demand("d")])
        container = {"name": "main", "command": ["true"], "env": {"A": "a"}}
        task = {"id": f"{owner}-{rng.getrandbits(40)}", "containers": [container]}
        tasks = nodes_pb2.TasksWanted(frame=frame, owner=owner, tasks=[task])
        distorted = rng.choice([wanted, tasks, tasks])
        self.note = distort(rng, distorted, spare=["frame", "owner"])
        if distorted is tasks and len(tasks.tasks) == 1 and rng.random() < 0.7:
            wanted.demands[0].requests[0].selector.clear()
            wanted.demands[0].requests[0].nodes.append("node-0")
            wanted.demands[0].requests[0].strict_locality = True
        leave = asyncio.Event()
        gone = scheduler_pb2.OwnerUpdate(removed_demands=[each.id for each in wanted.demands])
        async with _stream(user, user.scheduler.SyncDemands, wanted, leave, gone) as news:
            grant = await _first(news, lambda update: update.grants)
            for each in tasks.tasks:
                each.grant_id = each.grant_id or (grant.grants[0].id if grant else 1)
            over = nodes_pb2.TasksWanted(removed_tasks=[each.id for each in tasks.tasks])
            async with _stream(user, user.nodes.SyncTasks, tasks, leave, over) as states:
                ended = task_pb2.TASK_STATE_ENDED
                await _first(states, lambda update: any(t.state == ended for t in update.tasks))
                leave.set()
                await asyncio.sleep(STREAM_SECONDS)

    async def look_round(self):
        """What colleagues would look at has to work, whatever is stored."""
        admin = self._admin_client
        await admin.list_nodes()
        await admin.list_queues()
        await admin.usage(0)
        for job in (await admin.list_jobs(limit=1000))[:10]:
            try:
                await admin.get(job)
                await admin.events(job)
                await admin.explain(job)
            except GangerError as error:
                if error.reason is not ganger.Reason.NOT_FOUND:
                    raise

    async def clear_up(self):
        """Return the jobs that have been deleted."""
        jobs = await self._admin_client.list_jobs(user=USER)

        async def delete(job):
            with contextlib.suppress(GangerError):
                await self._admin_client.delete(job, force=True)

        for start in range(0, len(jobs), 100):
            await asyncio.gather(*map(delete, jobs[start : start + 100]))
        await self._admin_client.undrain_nodes(hosts.NAMES)
        await self._admin_client.reset_nodes(hosts.NAMES)
        return jobs


def _mostly_readable(rng, make, read):
    """What is refused at the door tests little, so most of it is drawn again."""
    for _ in range(rng.choice((0, 30, 30, 30))):
        with contextlib.suppress(GangerError):
            read(*(made := make(rng)))
            return made
    return make(rng)


def _read_manifest(text, _):
    options = SubmitOptions(longest_grace=GRACE_SECONDS)
    read_manifests([("odd.json", text)], Site(), options, fleet=Fleet(mounts=("yes",)))


def _read_queues(name, text, *_):
    queues.from_text(text, name)


def _demand(name):
    request = {"id": "w", "count": 1, "resources": {"vcores": 1}}
    return Demand(id=name, requests=[request | {"selector": {"odd": {"values": ["yes"]}}}])


async def _call(connection, method, request):
    with translated():
        return await method(
            request, metadata=connection.metadata, timeout=PATIENCE, wait_for_ready=True
        )


async def _then_silence(request):
    yield request
    await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def _stream(connection, method, first, leave, last):
    """A queue of what comes back. A refusal is raised when the block ends."""

    async def updates():
        for part in split(first):
            yield part
        await leave.wait()
        for part in split(last):
            yield part
        await asyncio.Event().wait()

    async def listen():
        async for update in joined(exchange(call, updates())):
            heard.put_nowait(update)

    call, heard = method(metadata=connection.metadata), asyncio.Queue()
    listening = asyncio.create_task(listen())
    try:
        yield heard
    finally:
        listening.cancel()
        call.cancel()
        with contextlib.suppress(asyncio.CancelledError, grpc.aio.AioRpcError):
            await listening


async def _first(queue, condition):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(3 * STREAM_SECONDS):
            while not condition(update := await queue.get()):
                pass
            return update
    return None
