"""The scripts that a job's commands name are kept with it, as they were when it was submitted."""

import hashlib
from dataclasses import replace

from ganger.jobs.slurm import refuse_batch_script
from ganger.limits import MAX_SCRIPT_BYTES, MAX_SCRIPT_MENTIONS
from ganger.v1 import task_pb2
from ganger_jobs.documents.fields import Fields
from ganger_jobs.model.spec import Container, JobSpec, Origin, ReplicaGroup, Script
from ganger_jobs.pods.expansion import expand
from ganger_jobs.pods.shell.commands import find_scripts
from ganger_jobs.pods.sources import Sources
from ganger_jobs.pods.volumes import is_within

MAX_KEPT_BYTES = 64 * 2**20
"""Of the copies in all of a submission's replicas."""


def with_scripts(
    spec: JobSpec, commander: str | None, sources: Sources, document: Fields
) -> JobSpec:
    """Call it once the sizes are checked. `commander` is the framework's."""
    options = sources.options
    paths = {
        (group.type, container.name): _paths(container, spec, document)
        for group in spec.groups
        for container in group.pod.init_containers + group.pod.containers
    }
    if options.offer_scripts:
        sources.wanted_scripts |= dict.fromkeys(path for named in paths.values() for path in named)
    if not options.scripts:
        return spec
    if commander is not None:
        lent = paths[commander, spec.group(commander).pod.containers[0].name]
        for group in spec.groups:
            main = group.pod.containers[0]
            paths[group.type, main.name] += [path for path in lent if _is_the_hosts(path, main)]
    share = min(MAX_KEPT_BYTES // sources.jobs // max(len(spec.replicas), 1), MAX_SCRIPT_BYTES)

    def keep_all(group: ReplicaGroup) -> ReplicaGroup:
        room = share

        def keep(container: Container) -> Container:
            nonlocal room
            scripts = []
            for path in dict.fromkeys(paths[group.type, container.name]):
                if path in options.scripts:
                    sent = options.folder is not None and options.folder.has(path)
                    scripts.append(_script(options.scripts[path], room, document, sent))
                    room -= len(scripts[-1].content)
            return replace(container, scripts=tuple(scripts))

        pod = replace(
            group.pod,
            containers=tuple(map(keep, group.pod.containers)),
            init_containers=tuple(map(keep, group.pod.init_containers)),
        )
        return replace(group, pod=pod)

    return replace(spec, groups=tuple(map(keep_all, spec.groups)))


def _paths(container: Container, spec: JobSpec, document: Fields) -> list[str]:
    command = container.command
    if any("$" in word for word in command):
        env: dict[str, str] = {}
        for each in container.env:
            if each.origin is not Origin.FIELD:
                literal = each.origin is Origin.LITERAL
                env[each.name] = each.value if literal else expand(each.value, env)
        command = tuple(expand(word, env) for word in command)
    found = find_scripts(command, container.working_directory or spec.working_directory)
    for text in found.shell_texts if document.notes.to_run else ():
        refuse_batch_script(f"{document.notes.source}: the shell's text", text)
    paths = dict.fromkeys(mention.path for mention in found.scripts)
    if len(found.scripts) > MAX_SCRIPT_MENTIONS:
        limit = f"scripts more than {MAX_SCRIPT_MENTIONS} times: put it in a script of its own"
        raise document.error(f"the command of container {container.name!r} names {limit}")
    return [path for path in paths if _is_the_hosts(path, container)]


def _is_the_hosts(path: str, container: Container) -> bool:
    """What is in a volume from elsewhere is not the file that the submitter has at that path."""
    above = (mount for mount in container.mounts if is_within(path, mount.path))
    nearest = max(above, key=lambda mount: len(mount.path), default=None)
    return nearest is None or (nearest.host_path == nearest.path and not nearest.sub_path_template)


def _script(sent: task_pb2.Script, room: int, document: Fields, in_snapshot: bool) -> Script:
    content = sent.content
    if b"#SBATCH" in content:
        refuse_batch_script(sent.path, content.decode(errors="replace"))
    if not sent.sha256 and len(content) <= room:
        return Script(sent.path, content, executable=sent.executable)
    if not in_snapshot:
        document.warn(f"{sent.path} is too large to keep: if it changes, no replica will start")
    digest = sent.sha256[:64] or hashlib.sha256(content).hexdigest()
    return Script(sent.path, b"", digest, sent.executable)
