"""The table of other schedulers' labels, annotations and resources. The docs are held to it."""

from enum import StrEnum
from typing import NamedTuple


class Scheduler(StrEnum):
    KUEUE = "Kueue"
    VOLCANO = "Volcano"
    YUNIKORN = "YuniKorn"
    KAI = "KAI, Run:ai"
    """Run:ai's scheduler is KAI, with other names for a few labels."""
    PLUGINS = "scheduler-plugins"


class Meaning(StrEnum):
    QUEUE = "queue"
    PRIORITY_CLASS = "priority class"
    GANG_SIZE = "gang size"
    TASK_GROUPS = "task groups"
    POD_GROUP = "PodGroup"
    TIME_LIMIT = "time limit"
    NODE_POOL = "node pool"
    GPU_FRACTION = "GPU fraction"
    GPU_PERCENTAGE = "GPU percentage"
    GPU_COMPUTE = "GPU compute"
    GPU_COUNT = "GPU count"
    GPU_MEMORY = "GPU memory"
    PREEMPTIBILITY = "preemptibility"
    TOPOLOGY = "topology"
    IDENTITY = "identity"


class Form(StrEnum):
    """Where a word counts."""

    MARK = "a label or annotation"
    LABEL = "a label"
    POD_LABEL = "a label of a pod template"
    RESOURCE = "a container's resource"


class Word(NamedTuple):
    key: str
    """`*` stands for any text."""
    scheduler: Scheduler
    meaning: Meaning
    form: Form = Form.MARK


_KUEUE, _VOLCANO, _YUNIKORN, _KAI, _PLUGINS = Scheduler

WORDS = (
    Word("kueue.x-k8s.io/queue-name", _KUEUE, Meaning.QUEUE),
    Word("scheduling.volcano.sh/queue-name", _VOLCANO, Meaning.QUEUE),
    Word("volcano.sh/queue-name", _VOLCANO, Meaning.QUEUE),
    Word("yunikorn.apache.org/queue", _YUNIKORN, Meaning.QUEUE),
    Word("queue", _YUNIKORN, Meaning.QUEUE, Form.POD_LABEL),
    Word("kai.scheduler/queue", _KAI, Meaning.QUEUE),
    Word("runai/queue", _KAI, Meaning.QUEUE),
    Word("project", _KAI, Meaning.QUEUE, Form.LABEL),
    Word("kueue.x-k8s.io/priority-class", _KUEUE, Meaning.PRIORITY_CLASS),
    Word("priorityClassName", _KAI, Meaning.PRIORITY_CLASS, Form.LABEL),
    Word("scheduling.volcano.sh/group-min-member", _VOLCANO, Meaning.GANG_SIZE),
    Word("kai.scheduler/batch-min-member", _KAI, Meaning.GANG_SIZE),
    Word("pod-group.scheduling.sigs.k8s.io/min-available", _PLUGINS, Meaning.GANG_SIZE),
    Word("yunikorn.apache.org/task-groups", _YUNIKORN, Meaning.TASK_GROUPS),
    Word("scheduling.k8s.io/group-name", _VOLCANO, Meaning.POD_GROUP),
    Word("scheduling.volcano.sh/group-name", _VOLCANO, Meaning.POD_GROUP),
    Word("pod-group-name", _KAI, Meaning.POD_GROUP),
    Word("scheduling.x-k8s.io/pod-group", _PLUGINS, Meaning.POD_GROUP),
    Word("pod-group.scheduling.sigs.k8s.io", _PLUGINS, Meaning.POD_GROUP),
    Word("pod-group.scheduling.sigs.k8s.io/name", _PLUGINS, Meaning.POD_GROUP),
    Word("kueue.x-k8s.io/max-exec-time-seconds", _KUEUE, Meaning.TIME_LIMIT),
    Word("kai.scheduler/node-pool", _KAI, Meaning.NODE_POOL),
    Word("runai/node-pool", _KAI, Meaning.NODE_POOL),
    Word("gpu-fraction", _KAI, Meaning.GPU_FRACTION),
    Word("volcano.sh/vgpu-memory-percentage", _VOLCANO, Meaning.GPU_PERCENTAGE, Form.RESOURCE),
    Word("volcano.sh/vgpu-cores", _VOLCANO, Meaning.GPU_COMPUTE, Form.RESOURCE),
    Word("volcano.sh/vgpu-number", _VOLCANO, Meaning.GPU_COUNT, Form.RESOURCE),
    Word("volcano.sh/gpu-number", _VOLCANO, Meaning.GPU_COUNT, Form.RESOURCE),
    Word("gpu-fraction-num-devices", _KAI, Meaning.GPU_COUNT),
    Word("volcano.sh/vgpu-memory", _VOLCANO, Meaning.GPU_MEMORY, Form.RESOURCE),
    Word("volcano.sh/gpu-memory", _VOLCANO, Meaning.GPU_MEMORY, Form.RESOURCE),
    Word("gpu-memory", _KAI, Meaning.GPU_MEMORY),
    Word("nvidia.com/container.*.gpu-memory.*", _KAI, Meaning.GPU_MEMORY),
    Word("volcano.sh/preemptable", _VOLCANO, Meaning.PREEMPTIBILITY),
    Word("yunikorn.apache.org/allow-preemption", _YUNIKORN, Meaning.PREEMPTIBILITY),
    Word("kai.scheduler/preemptibility", _KAI, Meaning.PREEMPTIBILITY),
    Word("kueue.x-k8s.io/podset-*", _KUEUE, Meaning.TOPOLOGY),
    Word("volcano.sh/*-topology-*", _VOLCANO, Meaning.TOPOLOGY),
    Word("kai.scheduler/topology*", _KAI, Meaning.TOPOLOGY),
    Word("kai.scheduler/segment-*", _KAI, Meaning.TOPOLOGY),
    Word("yunikorn.apache.org/app-id", _YUNIKORN, Meaning.IDENTITY),
    Word("yunikorn.apache.org/task-group-name", _YUNIKORN, Meaning.IDENTITY),
)

DOMAINS = {
    "kueue.x-k8s.io": _KUEUE,
    "volcano.sh": _VOLCANO,
    "scheduling.volcano.sh": _VOLCANO,
    "yunikorn.apache.org": _YUNIKORN,
    "kai.scheduler": _KAI,
    "run.ai": _KAI,
    "runai": _KAI,
}
"""A key under one of these shows that its scheduler is in use."""

SCHEDULER_NAMES = {"yunikorn": _YUNIKORN, "kai-scheduler": _KAI, "runai-scheduler": _KAI}
"""So does a pod's `schedulerName`."""
