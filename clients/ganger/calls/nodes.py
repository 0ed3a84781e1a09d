"""Calls about nodes."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from typing import TypeVar

from ganger.connection import Connection, request_id
from ganger.errors import refusal
from ganger.frames import joined
from ganger.v1 import nodes_pb2, scheduler_pb2
from ganger.v1.nodes_pb2 import Node, NodeChange
from ganger.values import arguments
from ganger.values.arguments import Duration, Resources, Word

T = TypeVar("T")
NodeName = Node | NodeChange | str
NodeNames = NodeName | Iterable[NodeName]


def _name_of(node: object) -> object:
    node = node.node if isinstance(node, NodeChange) else node
    return node.name if isinstance(node, Node) else node


def node_names(nodes: object) -> list[str]:
    return arguments.names("nodes", nodes, _name_of)


def _messages(name: str, given: object, kind: type[T]) -> list[T]:
    found = arguments.items(given)
    if not all(isinstance(each, kind) for each in found):
        raise refusal(name, f"a list of {kind.__name__} messages", given)
    return found


class NodeCalls:
    """Part of `AsyncClient`."""

    connection: Connection

    async def list_nodes(self) -> list[Node]:
        method, request = self.connection.nodes.ListNodes, nodes_pb2.ListNodesRequest()
        return [node async for node in self.connection.pages(method, request, "nodes")]

    async def get_node(self, name: NodeName) -> Node:
        request = nodes_pb2.GetNodeRequest(name=arguments.text("name", _name_of(name)))
        return await self.connection.call(self.connection.nodes.GetNode, request)

    async def watch_nodes(self) -> AsyncGenerator[Node, None]:
        """Every node now, and each one as it changes, without end."""
        method, request = self.connection.nodes.WatchNodes, nodes_pb2.WatchNodesRequest
        async with aclosing(
            self.connection.stream(method, request, persist=True, read=joined)
        ) as updates:
            async for update in updates:
                for node in update.nodes:
                    yield node

    async def resize_nodes(
        self,
        nodes: NodeNames,
        resources: Resources,
        *,
        overcommit_timeout: Duration | None = None,
        dry_run: bool = False,
    ) -> list[NodeChange]:
        """Change the resources named. With no timeout, nothing is ever evicted."""
        size = arguments.resources("resources", resources)
        timeout = arguments.optional(arguments.seconds, "overcommit_timeout", overcommit_timeout)
        resizes = [
            nodes_pb2.NodeResize(node=node, resources=size, overcommit_timeout_seconds=timeout)
            for node in node_names(nodes)
        ]
        return await self.apply_node_sizes(resizes, allow_unknown=False, dry_run=dry_run)

    async def apply_node_sizes(
        self,
        resizes: Iterable[nodes_pb2.NodeResize],
        *,
        allow_unknown: bool = True,
        dry_run: bool = False,
    ) -> list[NodeChange]:
        """Give each node a size of its own. That of an unknown node waits for it."""
        request = nodes_pb2.ResizeNodesRequest(
            request_id=request_id(),
            resizes=_messages("resizes", resizes, nodes_pb2.NodeResize),
            allow_unknown=arguments.flag("allow_unknown", allow_unknown),
            validate_only=arguments.flag("dry_run", dry_run),
        )
        return [*(await self.connection.call(self.connection.nodes.ResizeNodes, request)).changes]

    async def preview_node_sizes(self, changes: Iterable[NodeChange]) -> scheduler_pb2.Preview:
        """Which jobs would start or be evicted, given what a dry run of a resize has returned."""
        sizes = [
            scheduler_pb2.NodeSize(
                name=node.name,
                resources=node.configured,
                gpus=node.gpus,
                overcommit_time=node.overcommit_time if "overcommit_time" in node else None,
            )
            for node in (change.node for change in _messages("changes", changes, NodeChange))
        ]
        request = scheduler_pb2.PreviewChangeRequest(nodes=sizes)
        return await self.connection.call(self.connection.scheduler.PreviewChange, request)

    async def reset_nodes(self, nodes: NodeNames) -> list[NodeChange]:
        request = nodes_pb2.ResetNodesRequest(request_id=request_id(), nodes=node_names(nodes))
        return [*(await self.connection.call(self.connection.nodes.ResetNodes, request)).changes]

    async def label_nodes(
        self,
        nodes: NodeNames,
        labels: Mapping[str, Word] | None = None,
        *,
        remove: str | Iterable[str] = (),
        partition: str | None = None,
        rack: str | None = None,
    ) -> list[NodeChange]:
        request = nodes_pb2.LabelNodesRequest(
            request_id=request_id(),
            nodes=node_names(nodes),
            labels=arguments.mapping("labels", labels),
            removed_labels=arguments.names("remove", remove),
            partition=arguments.optional(arguments.word, "partition", partition),
            rack=arguments.optional(arguments.word, "rack", rack),
        )
        return [*(await self.connection.call(self.connection.nodes.LabelNodes, request)).changes]

    async def drain_nodes(
        self, nodes: NodeNames, *, reason: str = "", deadline: Duration | None = None
    ) -> list[NodeChange]:
        """Keep new work off the nodes, and evict what still runs after `deadline` from now."""
        request = nodes_pb2.DrainNodesRequest(
            request_id=request_id(),
            nodes=node_names(nodes),
            reason=arguments.text("reason", reason),
            deadline_seconds=arguments.optional(arguments.seconds, "deadline", deadline),
        )
        return [*(await self.connection.call(self.connection.nodes.DrainNodes, request)).changes]

    async def undrain_nodes(self, nodes: NodeNames) -> list[NodeChange]:
        request = nodes_pb2.UndrainNodesRequest(request_id=request_id(), nodes=node_names(nodes))
        return [*(await self.connection.call(self.connection.nodes.UndrainNodes, request)).changes]

    async def set_gpu_disabled(
        self,
        node: NodeName,
        gpu: int,
        disabled: bool,
        *,
        overcommit_timeout: Duration | None = None,
    ) -> list[NodeChange]:
        request = nodes_pb2.SetGpuDisabledRequest(
            request_id=request_id(),
            node=arguments.text("node", _name_of(node)),
            gpu=arguments.whole("gpu", gpu),
            disabled=arguments.flag("disabled", disabled),
            overcommit_timeout_seconds=arguments.optional(
                arguments.seconds, "overcommit_timeout", overcommit_timeout
            ),
        )
        method = self.connection.nodes.SetGpuDisabled
        return [*(await self.connection.call(method, request)).changes]

    async def remove_nodes(self, nodes: NodeNames, *, force: bool = False) -> list[NodeChange]:
        """`force` says that the hosts are down, so that their tasks may be replaced at once."""
        request = nodes_pb2.RemoveNodesRequest(
            request_id=request_id(), nodes=node_names(nodes), force=arguments.flag("force", force)
        )
        return [*(await self.connection.call(self.connection.nodes.RemoveNodes, request)).changes]
