"""Puts `init.sh` before a container's command, where SIGTERM would not reach the trainer.

The kubelet signals only a container's first process. A shell in that place ignores the signal, and
a launcher passes it on to the trainer's children too.
"""

import re
from importlib.resources import files
from pathlib import PurePosixPath

from ganger.snapshots.listing import POD_HOLD_SECONDS, POD_SIDECAR
from ganger_agent.kubernetes.api import Json

NAME = "ganger-init"
_SCRIPT, _OUTPUT_SCRIPT = (
    re.sub(r"(?m)^ *(#.*\n|\n)?", "", files(__package__).joinpath(name).read_text())
    for name in ("init.sh", "output.sh")
)
_OUTPUT = "GANGER_OUTPUT_FILE"
_SHELLS = {"sh", "ash", "bash", "dash"}
_NEED_A_SHELL = re.compile(r".*\.(ba)?sh|ksh|zsh|torchrun|accelerate|deepspeed")
_LAUNCHER_MODULES = {"torch.distributed.run", "torch.distributed.launch"}
_RUN_THEIR_ARGUMENTS = {"env", "tini", "tini-static", "dumb-init"}
_GIVES_A_SCRIPT = re.compile(r"-[a-z]*c[a-z]*")


def add_init(container: Json, *, has_shell: bool = False) -> None:
    """With `has_shell`, any command gets it, so that `kill_command` works."""
    key = "command" if container.get("command") else "args"
    given = container.get(key) or []
    words = [*given, *(container.get("args") or ())] if key == "command" else given
    names = [*map(_name, words)]
    at = next((n for n, name in enumerate(names[:-1]) if name in _SHELLS), None)
    if key == "command" and any(e["name"] == _OUTPUT for e in container.get("env") or ()):
        container["command"] = _init(words[0] if at == 0 else "/bin/sh", _OUTPUT_SCRIPT) + given
    elif key == "args":
        # The image's entrypoint gets these, so they must be a command beyond doubt.
        if at == 0 and _GIVES_A_SCRIPT.fullmatch(words[1]):
            container["args"] = _init(words[0]) + words
    elif at == 0 or (at and names[0] in _RUN_THEIR_ARGUMENTS):
        container["command"] = words[:at] + _init(words[at]) + given[at:]
        container["args"] = words[max(at, len(given)) :]
    elif has_shell or _NEED_A_SHELL.fullmatch(names[0]) or _LAUNCHER_MODULES & set(words[1:4]):
        # Some shells do not pass on a variable whose name they could not use.
        odd = any(not each["name"].isidentifier() for each in container.get("env") or ())
        container["command"] = given if odd else _init("/bin/sh") + given


def kill_command(spec: Json, container: Json) -> list[str]:
    """What ends a container at once when run inside it; empty if nothing does."""
    words = container.get("command") or container.get("args") or []
    first = words[3:4] == [NAME] and not (spec.get("hostPID") or spec.get("shareProcessNamespace"))
    return [words[0], "-c", "kill -s ALRM 1"] if first else []


def is_held(spec: Json) -> bool:
    return any(each["name"] == POD_SIDECAR for each in spec.get("initContainers") or ())


def extra_grace(spec: Json) -> int:
    """What a deletion adds for the sidecar, if the agent can itself end the others in time."""
    others = (*spec.get("containers", ()), *(spec.get("initContainers") or ()))
    can_kill = all(kill_command(spec, each) for each in others if each["name"] != POD_SIDECAR)
    return POD_HOLD_SECONDS if is_held(spec) and can_kill else 0


def _init(shell: str, first: str = "") -> list[str]:
    # Without -p, bash would run BASH_ENV once more than the image means it to.
    flags = "-pc" if _name(shell) == "bash" else "-c"
    return [shell, flags, (first + _SCRIPT).replace("$", "$$"), NAME]


def _name(program: str) -> str:
    return PurePosixPath(program).name
