"""Parts of GPUs, as KAI's and Run:ai's annotations and Volcano's resources ask for them."""

from decimal import Decimal

from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.resources import Amounts, read_quantity
from ganger_jobs.manifests.schedulers.marks import Marks, Mention
from ganger_jobs.manifests.schedulers.words import WORDS, Form, Meaning, Scheduler
from ganger_jobs.model.spec import JobSpec
from ganger_jobs.pods.template import Template

_RESOURCES = {word.key: word.meaning for word in WORDS if word.form is Form.RESOURCE}
_ANNOTATIONS = (Meaning.GPU_FRACTION, Meaning.GPU_MEMORY, Meaning.GPU_COUNT)
_BY_SIZE = "Ganger shares a GPU by fractions, not by bytes: ask for {} instead"
_SEVERAL_PARTS = "a replica gets whole GPUs or a part of one, not parts of several"
_ONLY_ON_HOSTS = "Kubernetes gives a pod only whole GPUs, which it asks for as nvidia.com/gpu"


def with_shared_gpus(
    template: Template, group: Fields, marks: Marks, *, on_hosts: bool
) -> Template:
    """The template, with what these words ask for among its containers' `gpu`."""
    amounts = dict(template.amounts)
    for name, container in (template.regular | template.initial).items():
        requests, limits = amounts[name]
        if not _RESOURCES.keys().isdisjoint(requests):
            gpus = _volcano_gpus(requests, container.child("resources"), on_hosts)
            amounts[name] = _with_gpus(requests, gpus), _with_gpus(limits, gpus)
    own = {
        meaning: each
        for meaning in _ANNOTATIONS
        for each in marks.of(meaning)
        if each.group is group
    }
    asked = sum(amounts[name][0].get("gpu", 0) for name in template.regular)
    if own and (gpus := _annotated_gpus(own, Decimal(asked), marks, on_hosts)):
        requests, limits = amounts[main := next(iter(template.regular))]
        amounts[main] = _with_gpus(requests, gpus), _with_gpus(limits, gpus)
    return template._replace(amounts=amounts)


def check_job_marks(marks: Marks, spec: JobSpec) -> None:
    """On the job itself, such an annotation does not say which replicas it is for."""
    for each in (each for meaning in _ANNOTATIONS for each in marks.of(meaning) if not each.group):
        message = "counts only on a pod template: put it on those that need a GPU"
        if spec.total_resources.get("gpu"):
            each.fields.warn(message, each.key)
        else:
            each.fields.obstacle(message, each.key)


def _with_gpus(amounts: Amounts, gpus: Decimal) -> Amounts:
    kept = {name: amount for name, amount in amounts.items() if name not in _RESOURCES}
    return kept | {"gpu": gpus} if gpus else kept


def _volcano_gpus(requests: Amounts, resources: Fields, on_hosts: bool) -> Decimal:
    """A vGPU has all of its device's memory, unless it asks for less."""
    keys = {_RESOURCES[key]: key for key in requests if key in _RESOURCES and requests[key]}
    if not keys:
        return Decimal(0)
    asked = {meaning: requests[key] for meaning, key in keys.items()}
    named = ", ".join(keys.values())
    count = asked.get(Meaning.GPU_COUNT, Decimal(1))
    memory = asked.get(Meaning.GPU_PERCENTAGE, Decimal(100))
    share = max(memory, asked.get(Meaning.GPU_COMPUTE, Decimal(0))) / 100
    if share > 1 or count % 1:
        raise resources.error(f"{named}: must be whole devices, and at most 100% of each")
    if Meaning.GPU_MEMORY in keys:
        instead = "a volcano.sh/vgpu-memory-percentage, or `nvidia.com/gpu: 0.5`,"
        resources.obstacle(f"{keys[Meaning.GPU_MEMORY]}: {_BY_SIZE.format(instead)}")
    elif requests.get("gpu"):
        resources.obstacle(f"asks for GPUs twice, with nvidia.com/gpu and with {named}")
    elif count > 1 and share < 1:
        resources.obstacle(f"{named}: {_SEVERAL_PARTS}")
    else:
        if not on_hosts:
            resources.obstacle(f"{named}: {_ONLY_ON_HOSTS}")
        return count * share
    return Decimal(0)


def _annotated_gpus(
    own: dict[Meaning, Mention], asked: Decimal, marks: Marks, on_hosts: bool
) -> Decimal:
    """What to give a pod whose containers ask for `asked` GPUs themselves, or zero."""
    meaning, first = next(iter(own.items()))
    fields, key = first.fields, first.key
    if asked and Scheduler.KAI not in marks.in_use:
        fields.warn("has no effect: the containers ask for GPUs themselves", key)
        return Decimal(0)
    share = read_quantity(fields, key) if meaning is Meaning.GPU_FRACTION else Decimal(0)
    devices = own.get(Meaning.GPU_COUNT)
    count = (devices.fields.integer(devices.key, least=1) if devices else None) or 1
    if (by_size := own.get(Meaning.GPU_MEMORY)) and by_size.text != "0":
        by_size.fields.obstacle(
            _BY_SIZE.format('a part, such as `gpu-fraction: "0.5"`,'), by_size.key
        )
    elif meaning is Meaning.GPU_COUNT and not asked:
        fields.obstacle("needs a gpu-fraction beside it", key)
    elif not share or share * count == asked:
        pass
    elif asked:
        both = f"asks for {share * count} of a GPU, and the containers' resources for {asked}"
        fields.obstacle(f"{both}: keep one of them", key)
    elif share > 1:
        raise fields.error(f"must be a part of one GPU, such as 0.5, not {share}", key)
    elif devices and count > 1 and share < 1:
        devices.fields.obstacle(_SEVERAL_PARTS, devices.key)
    else:
        if not on_hosts:
            fields.obstacle(_ONLY_ON_HOSTS, key)
        return share * count
    return Decimal(0)
