"""Slurm's batch scripts. Run as plain scripts they get one core, and can still end in success."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping

from ganger.errors import GangerError, Reason

_SHORT = {"A": "account", "c": "cpus-per-task", "G": "gpus", "J": "job-name", "N": "nodes"}
_SHORT |= {"n": "ntasks", "p": "partition", "t": "time", "D": "chdir", "o": "output"}
_SHORT |= {"a": "array", "d": "dependency"}
_RENAMED = {"job-name": "--name", "account": "--queue", "partition": "--partition"}
_RENAMED |= {"chdir": "--chdir", "array": "--array", "output": "--output", "signal": "--signal"}
_AFTER = {"afterok": "--after", "afterany": "--after-any", "afternotok": "--after-failure"}
_MOMENTS = {"BEGIN": "start", "END": "end", "FAIL": "fail", "REQUEUE": "preempt"}
_MOMENTS |= {"ALL": "start,end,fail,preempt"}
_SIZES = {"nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "time"}
_SIZES |= {"gres", "gpus", "gpus-per-node", "gpus-per-task", "mem", "mem-per-cpu", "mem-per-gpu"}
_MIB_IN = {"K": 2**-10, "M": 1, "": 1, "G": 2**10, "T": 2**20}
_MAX_LINES = 200


def refuse_batch_script(source: str, text: str) -> None:
    """Raise `GangerError` if the text has `#SBATCH` lines of its own."""
    if "#SBATCH" not in text or not (lines := list(_directives(text))[:_MAX_LINES]):
        return
    options = dict(pair for _, line in lines for pair in _options(line))
    known = {name: value for name, value in options.items() if _has_flag(name, value)}
    flags = shlex.join([*_flags(known), *_parent_flags(known), *_mail_flags(known)])[:400]
    remedy = f"give `ganger run` or `submit` these flags: {flags}" if flags else "run it again"
    others = [name for name in options if name not in known]
    dashed = ", ".join(f"-{name}" if len(name) == 1 else f"--{name}" for name in others)
    number, first = lines[0]
    raise GangerError(
        Reason.INVALID_ARGUMENT,
        f"{source}, line {number}: {first!r:.80}: Ganger does not read #SBATCH lines. "
        f"Take them out, and {remedy}. "
        + (f"It has no flags for {dashed:.200}. " if others else "")
        + "The script then runs in every replica, with no srun and no SLURM_ variables",
    )


def _directives(text: str) -> Iterator[tuple[int, str]]:
    for number, raw in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        line = raw.strip()
        if re.match(r"#SBATCH\s", line):
            yield number, line
        elif not line.startswith("#") and ("<<" in line or _opens_a_string(line)):
            return  # What follows may be the text of a script that this one writes.


def _opens_a_string(line: str) -> bool:
    return bool(line.count('"') % 2 or line.count("'") % 2)


def _options(line: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError:
        words = line.split()[1:]
    for word, after in zip(words, [*words[1:], "-"], strict=False):
        if option := re.fullmatch(r"--([\w-]+)=?(.*)|-(\w)=?(.*)", word):
            value = option[2] or option[4] or ("" if after.startswith("-") else after)
            yield option[1] or _SHORT.get(option[3], option[3]), value


def _has_flag(name: str, value: str) -> bool:
    if name == "dependency":
        return bool(_parent_flags({name: value}))
    if name == "output":
        return "%" not in re.sub(r"%(?:[%xjAN]|\d?[at])", "", value)
    return name in _SIZES or name in _RENAMED or name in ("mail-type", "mail-user")


def _parent_flags(options: Mapping[str, str]) -> list[str]:
    """Slurm's job numbers mean nothing here, so NAME stands for them."""
    dependency = options.get("dependency", "")
    kinds = dict.fromkeys(part.partition(":")[0] for part in dependency.split(","))
    if "?" in dependency or not kinds.keys() <= _AFTER.keys():
        return []
    return [word for kind in kinds for word in (_AFTER[kind], "NAME")]


def _mail_flags(options: Mapping[str, str]) -> list[str]:
    """Slurm mails nothing without a --mail-type, and knows an address without a --mail-user."""
    types = options.get("mail-type", "").upper().split(",")
    if not (moments := ",".join(filter(None, map(_MOMENTS.get, types)))):
        return []
    return ["--notify", options.get("mail-user") or "ADDRESS", "--notify-on", moments]


def _flags(options: Mapping[str, str]) -> list[str]:
    """A replica stands for a node, or for a task if the script names no nodes."""

    def count(name: str) -> int:
        found = re.fullmatch(r"(?:.*:)?(\d{1,9})(?:-\d+)?", options.get(name, ""))
        return int(found[1]) if found else 0

    per_node = count("ntasks-per-node") or 1
    replicas = count("nodes") or math.ceil(count("ntasks") / per_node) or 1
    tasks = count("ntasks-per-node") or math.ceil(count("ntasks") / replicas) or 1
    gres = re.search(r"\bgpu(?::[^:,]*[^:,\d][^:,]*)?(?::(\d{1,9}))?", options.get("gres", ""))
    gpus = count("gpus-per-node") or (int(gres[1] or 1) if gres else 0)
    gpus = gpus or count("gpus-per-task") * tasks or math.ceil(count("gpus") / replicas)
    cpus = count("cpus-per-gpu") * gpus or (count("cpus-per-task") or 1) * tasks
    shares = (("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus))
    memory = max(_mebibytes(options.get(name, "")) * times for name, times in shares)
    values = {flag: options.get(name, "") for name, flag in _RENAMED.items()} | {
        "--replicas": str(replicas) if replicas > 1 else "",
        "--gpus": str(gpus or ""),
        "--cpus": str(cpus) if cpus > 1 else "",
        "--memory": _in_units(memory, {"Gi": 1024, "Mi": 1}),
        "--time": _in_units(_minutes(options.get("time", "")), {"h": 60, "m": 1}),
    }
    values["--name"] = re.sub(r"[^a-z0-9]+", "-", values["--name"].lower()).strip("-")
    return [word for flag, value in values.items() if value for word in (flag, value)]


def _mebibytes(size: str) -> int:
    found = re.fullmatch(r"(\d{1,12})([KMGT]?)B?", size.upper())
    return math.ceil(int(found[1]) * _MIB_IN[found[2]]) if found else 0


def _minutes(time: str) -> int:
    """Without days, one or two numbers start with the minutes."""
    found = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", time)
    if not found:
        return 0
    parts = [int(part) for part in found[2].split(":")]
    hours, minutes, seconds, *_ = [*parts, 0, 0] if found[1] or len(parts) == 3 else [0, *parts, 0]
    return (int(found[1] or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


def _in_units(amount: int, units: Mapping[str, int]) -> str:
    whole = (f"{amount // size}{unit}" for unit, size in units.items() if not amount % size)
    return next(whole) if amount else ""
