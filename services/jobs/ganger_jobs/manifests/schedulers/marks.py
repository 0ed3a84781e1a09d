"""Finds other schedulers' words in a job's labels and annotations, and settles between them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple, TypeVar

from ganger_jobs.documents.fields import Fields, suggestion
from ganger_jobs.documents.scheduling_objects import ObjectKind, SchedulingObjects
from ganger_jobs.manifests.schedulers.words import (
    DOMAINS,
    SCHEDULER_NAMES,
    WORDS,
    Form,
    Meaning,
    Scheduler,
    Word,
)

_BY_KEY = {word.key: word for word in WORDS if word.form is not Form.RESOURCE}
_PATTERNS = [word for word in WORDS if "*" in word.key]
_PREEMPTIBLE = ("true", "preemptible")
_READ_IN_POD_GROUP = ("minMember", "queue", "priorityClassName")
_MAX_NAMED = 20
_Value = TypeVar("_Value")


class Mention(NamedTuple):
    """A field, label or annotation that may hold a value."""

    fields: Fields
    key: str
    scheduler: Scheduler | None = None
    """None for Kubeflow's and Kubernetes' own fields."""
    group: Fields | None = None
    """The replica type, if it is on a pod template."""
    plain: bool = False
    """A label without a domain, which may mean something else unless its scheduler is in use."""

    @property
    def text(self) -> str:
        return self.fields.word(self.key)

    def place(self, seen_from: "Mention") -> str:
        source, path = self.fields.place_of(self.key)
        seen_in = seen_from.fields.place_of(seen_from.key).source
        return path if source == seen_in else f"{path} in {source}"


class Marks:
    """The words on one job and its pod templates. Any other label is for people, and is let be."""

    def __init__(
        self,
        document: Fields,
        groups: Collection[Fields],
        namespace: str,
        objects: SchedulingObjects,
    ) -> None:
        self.namespace = namespace
        self.metadata = document.child("metadata")
        self.pods = [group.child("template").child("spec") for group in groups]
        self.scheduler_names = {str(pod.data.get("schedulerName")).strip() for pod in self.pods}
        self.in_use = {SCHEDULER_NAMES[n] for n in self.scheduler_names & SCHEDULER_NAMES.keys()}
        self.lookalikes: list[Mention] = []
        """Plain labels that would name the queue, if their scheduler read them."""
        self._found: defaultdict[Meaning, list[Mention]] = defaultdict(list)
        owners: list[tuple[Fields, Fields | None]] = [(self.metadata, None)]
        owners += [(group.child("template").child("metadata"), group) for group in groups]
        for word, mention in [each for owner in owners for each in self._words_on(*owner)]:
            misplaced = word.form is Form.POD_LABEL and mention.group is None
            if not mention.plain or (word.scheduler in self.in_use and not misplaced):
                self._found[word.meaning].append(mention)
            elif word.form is Form.POD_LABEL:
                self.lookalikes.append(mention)
        self.pod_groups: list[Fields] = []
        """The `spec` of each PodGroup that the job belongs to."""
        self.missing_pod_groups: list[Mention] = []
        self._find_pod_groups(objects)
        self._warn_of_the_unheeded()

    def of(self, meaning: Meaning) -> list[Mention]:
        """The job's, and then the pod templates'."""
        return self._found[meaning]

    def in_pod_groups(self, key: str) -> list[Mention]:
        return [Mention(spec, key, Scheduler.VOLCANO) for spec in self.pod_groups if spec.has(key)]

    def _words_on(self, metadata: Fields, group: Fields | None) -> Iterable[tuple[Word, Mention]]:
        labels = metadata.child("labels")
        for marks in (labels, metadata.child("annotations")):
            marks.skip(*marks.data)
            for key, value in marks.data.items():
                scheduler = DOMAINS.get(key.strip().lower().rpartition("/")[0])
                if scheduler:
                    self.in_use.add(scheduler)
                if value is None or (isinstance(value, str) and not value.strip()):
                    continue
                if word := _word_for(key.strip()):
                    plain = marks is labels and "/" not in key and "." not in key
                    if plain or word.form is Form.MARK:
                        yield word, Mention(marks, key, word.scheduler, group, plain)
                elif scheduler:
                    marks.warn(f"has no effect{suggestion(key, tuple(_BY_KEY))}", key)

    def _find_pod_groups(self, objects: SchedulingObjects) -> None:
        """Without a word that names one, it has the job's name, as Kubeflow's operator gives it."""
        named = {mention.text: mention for mention in self.of(Meaning.POD_GROUP)}
        for name in named or [self.metadata.word("name")]:
            if document := objects.find(ObjectKind.POD_GROUP, name, self.namespace):
                self.pod_groups.append(spec := document.child("spec"))
                if unread := [
                    key for key in islice(spec.data, _MAX_NAMED) if key not in _READ_IN_POD_GROUP
                ]:
                    spec.warn(f"no effect here: {', '.join(unread)}")
            elif named:
                self.missing_pod_groups.append(named[name])

    def _warn_of_the_unheeded(self) -> None:
        for fields, key, *_ in self.of(Meaning.TOPOLOGY):
            fields.warn("has no effect: Ganger does not place by topology; use node affinity", key)
        for fields, key, *_ in self.of(Meaning.PREEMPTIBILITY):
            if str(fields.data[key]).strip().lower() not in _PREEMPTIBLE:
                why = "the job can be preempted unless its queue has `preemptible: false`"
                fields.warn(f"has no effect: {why}", key)


def _word_for(key: str) -> Word | None:
    if "/" not in key:
        return _BY_KEY.get(key)
    key = key.lower()
    return _BY_KEY.get(key) or next((w for w in _PATTERNS if fnmatchcase(key, w.key)), None)


def settle(given: Sequence[tuple[Mention, _Value]], meaning: Meaning) -> tuple[Mention, _Value]:
    """The first of these. One that differs yields if some scheduler says so, or else is refused."""
    winner, value = given[0]
    for other, its_value in given[1:]:
        if its_value == value:
            continue
        place = winner.place(other)
        if _yields(other, winner, meaning):
            other.fields.warn(f"has no effect: {place} sets the {meaning}", other.key)
        else:
            both = f"gives the {meaning} as {its_value}, and {place} as {value}"
            other.fields.obstacle(f"{both}: a job has one, so make them agree", other.key)
    return winner, value


def _yields(other: Mention, winner: Mention, meaning: Meaning) -> bool:
    if winner.scheduler is None or other.scheduler is None:
        return True
    job_over_pod = winner.group is None and other.group is not None
    return winner.scheduler is other.scheduler and (
        job_over_pod or meaning is Meaning.PRIORITY_CLASS
    )
