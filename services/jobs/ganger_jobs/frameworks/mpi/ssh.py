"""Stand-ins for ssh and its server, which scripts that were written for mpi-operator call."""

import re
from itertools import islice

from ganger.v1 import task_pb2
from ganger_jobs.frameworks.network import AGENT_PYTHON, TASK_DIR
from ganger_jobs.model.spec import Container, Pod

_NAMES_SSH = re.compile(r"\b(open)?sshd?\b|\bsshd?_config|\bscp\b")
_SETS_SSH_UP = re.compile(
    r"\bsshd\b|\bssh-keygen\b|openssh-server|\bssh +(re)?start\b|\b(re)?start +ssh\b"
)
_SSH_FILES = re.compile(r"(/etc/ssh|\.ssh)\b")
_WRITING = re.compile(r">\s*\S*$|\b(sed|tee|cp|mv|rm|chmod|chown)\b")
_LOOK_BACK, _MAX_MENTIONS = 200, 100

# `find_real NAME` sets $real. The agent keeps a program that it has covered in `covered`.
_START = f"""#!/bin/sh
# Ganger's stand-in.
find_real() {{
    IFS=:
    for folder in "{TASK_DIR}/covered" $PATH; do
        real=$folder/$1
        [ -f "$real" ] && [ -x "$real" ] || continue
        head -c 40 "$real" | grep -q "Ganger's stand-in" || {{ unset IFS; return; }}
    done
    real=
    unset IFS
}}
"""
_CLIENT = 'find_real NAME\nexec "PYTHON" -P -m ganger.rsh.ssh NAME "$real" "$0" "$@"\n'
_SERVER = """echo "ganger: no sshd is started, since the launcher reaches workers without one" >&2
for word; do
    case $word in -[Dd]*|-[46eq][Dd]*) trap exit TERM; sleep 2147483647 & wait;; esac
done
"""
_SERVICES = """case " $* " in *" ssh "*|*" sshd "*|*" ssh."*|*" sshd."*) exec sshd;; esac
echo "ganger: NAME $*: this job cannot manage its host's services" >&2
exit 1
"""
# Without a command, `env` would print the job's secrets to its log.
_SUDO = """otherwise=true
while [ "${1#-}" != "$1" ]; do
    case $1 in
        -u|-g|-[EHin]u|--user|--group) shift;;
        -i|-s|--login|--shell) otherwise=/bin/sh;;
    esac
    shift
done
[ $# -gt 0 ] || exec $otherwise
exec env "$@"
"""
# Installing the server would start it as a service of the host.
_PACKAGES = """words=0 dropped=
for word; do
    shift
    case $word in
        openssh-server*|ssh) dropped=$word; continue;;
        -*) ;;
        *) words=$((words + 1));;
    esac
    set -- "$@" "$word"
done
[ -z "$dropped" ] || echo "ganger: $dropped is not needed, and is not installed" >&2
[ -n "$dropped" ] && [ $words -lt 2 ] && exit 0
find_real NAME
[ -n "$real" ] || { echo "NAME: not found" >&2; exit 127; }
exec "$real" "$@"
"""


def client_files() -> list[task_pb2.TaskFile]:
    return [_stand_in(name, _CLIENT.replace("PYTHON", AGENT_PYTHON)) for name in ("ssh", "scp")]


def sudo_file() -> task_pb2.TaskFile:
    """For a container that is kept from the host's ssh, where the real one could not work."""
    return _stand_in("sudo", _SUDO)


def server_files(pod: Pod) -> list[task_pb2.TaskFile]:
    """Scripts choose a package manager by which one exists, so only named ones get a stand-in."""
    scripts = {"sshd": _SERVER, "service": _SERVICES, "systemctl": _SERVICES}
    text = "\n".join(_shell_text(each, pod) for each in pod.containers + pod.init_containers)
    installers = re.findall(r"\b(apt-get|apt|dnf|yum|zypper)\b", text) if "install" in text else []
    scripts |= dict.fromkeys(installers, _PACKAGES)
    return [_stand_in(name, script) for name, script in scripts.items()]


def names_ssh(container: Container, pod: Pod) -> bool:
    return bool(_NAMES_SSH.search(_shell_text(container, pod)))


def sets_ssh_up(container: Container, pod: Pod) -> bool:
    """Whether it can be seen to start a server, or to write ssh's files."""
    text = _shell_text(container, pod)
    starts = (found.start() for found in islice(_SSH_FILES.finditer(text), _MAX_MENTIONS))
    steps = (re.split(r"[\n;&|]", text[max(at - _LOOK_BACK, 0) : at])[-1] for at in starts)
    return bool(_SETS_SSH_UP.search(text)) or any(map(_WRITING.search, steps))


def _shell_text(container: Container, pod: Pod) -> str:
    files = [each.content for each in container.scripts if not each.path.endswith(".py")]
    files += [each.content for each in pod.files if each.executable or each.path.endswith(".sh")]
    return "\n".join([" ".join(container.command), *(each.decode("latin-1") for each in files)])


def _stand_in(name: str, script: str) -> task_pb2.TaskFile:
    content = (_START + script.replace("NAME", name)).encode()
    return task_pb2.TaskFile(name=name, content=content, executable=True, on_path=True)
