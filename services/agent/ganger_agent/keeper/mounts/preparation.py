"""What a forked keeper does once for a container that needs other files, before it starts.

This process can become root again, so once the user's mounts are in place it must load nothing.
"""

# ruff: noqa: PTH112, PTH113, PTH115, PTH123
import contextlib
import os
import sys
from collections.abc import Iterator

from ganger_agent.keeper.mounts.layout import Layout, mount_memory
from ganger_agent.keeper.mounts.scripts import Script
from ganger_agent.keeper.mounts.ssh import stage_ssh
from ganger_agent.keeper.spawn import StartError, failure, node_fault
from ganger_agent.keeper.system import mounting
from ganger_agent.keeper.system.mounting import Rights, is_within, make_source, open_path
from ganger_agent.keeper.wire import Message


class Preparation:
    """Makes one container's namespaces, mounts and scripts, in a forked child."""

    def __init__(self, plan: Message, program: Message, shared: dict[str, int]) -> None:
        """`shared` has the task's "users" and "memory" namespaces, as far as they are made."""
        self._plan, self._program, self._shared = plan, program, shared
        self._as_root = os.geteuid() == 0
        self._account: Message | None = program.get("account", plan["account"])
        self._isolated: bool = program["isolated"]
        self.namespaces: dict[str, int] = {}
        """The descriptors of the namespaces made so far. The container's is "mounts"."""
        self.outcome: Message = {"copies": [], "insertions": [], "confined": False}
        self._digest = None
        if any(script["sha256"] for script in program["scripts"]):
            from hashlib import file_digest  # Late, or every keeper would carry hashlib.

            self._digest = file_digest
        sys.meta_path.clear()
        self._rights = Rights(self._account)

    def run(self) -> None:
        directory = self._program["directory"]
        if not self._isolated and directory and not os.path.isdir(directory):
            return  # The start fails on that, and says so.
        scripts = [each for each in map(Script, self._program["scripts"]) if self._settle(each)]
        if not (scripts or self._isolated or self._program.get("hosts")):
            for mount in self._program["mounts"]:
                with _about(f"cannot make {mount['source']}"):
                    make_source(mount)
            return
        # With other files at /etc, say, a program that is set-user-id would make the user root.
        only_own_files = not self._isolated and all(each.is_users_own for each in scripts)
        self.outcome["confined"] = self._account is not None and not only_own_files
        with node_fault("the node cannot make a mount namespace"):
            self._unshare()
            own = filter(None, (self._program["env"].get("HOME"), directory))
            staging, task = self._plan["log_directory"], self._plan["task_directory"]
            layout = Layout(self._rights, staging, task, [*own])
        self._lay_out(layout, scripts)

    def _settle(self, script: Script) -> bool:
        """Return whether it is to be mounted over the file."""
        if script.is_safer_as_a_copy:
            with contextlib.suppress(OSError):
                self._copy(script)
                return False
        if script.is_unchanged(self._digest):
            # A mount also keeps out an edit that comes later. It is left out if it would be the
            # only cause for a user namespace, or for confinement: either breaks sudo.
            free = self._isolated or (self._as_root and script.is_users_own)
            return script.is_kept and free and self._plan["can_mount"]
        if not script.is_kept:
            raise script.refusal("it was too large to keep")
        if self._plan["can_mount"] and os.path.isfile(script.path):
            return True
        try:
            self._copy(script)
        except OSError as error:
            if self._plan["can_mount"]:
                return True
            raise script.refusal(f"no copy can be put beside it: {error.strerror}") from None
        return False

    def _copy(self, script: Script) -> None:
        self.outcome["copies"] += script.copy(self._program["directory"])
        self.outcome["insertions"] += script.insertions()

    def _unshare(self) -> None:
        if "users" in self._shared:
            mounting.enter(self._shared["users"])
        elif not self._as_root:
            mounting.unshare_users()
            self.namespaces["users"] = os.open("/proc/self/ns/user", os.O_RDONLY)
        with self._rights.raised():
            descriptors = os.open("/proc/self/fd", os.O_PATH)
            if self._isolated and "memory" in self._shared:
                mounting.enter(self._shared["memory"])
            os.fchdir(descriptors)
        if self._isolated and self._plan["memory_directories"] and "memory" not in self._shared:
            self._unshare_mounts("memory")
            for path, size in self._plan["memory_directories"].items():
                with _about(f"cannot hold {path} in memory"):
                    self._hold_in_memory(path, size)
        self._unshare_mounts("mounts")

    def _unshare_mounts(self, name: str) -> None:
        with self._rights.raised():
            mounting.unshare_mounts()
            self.namespaces[name] = os.open("../ns/mnt", os.O_RDONLY)

    def _hold_in_memory(self, path: str, size: int) -> None:
        point = open_path(path)
        if not os.readlink(str(point)).startswith(f"{self._plan['task_directory']}/"):
            raise StartError(f"{path} is not in the task's directory")
        with self._rights.raised():
            mount_memory(str(point), self._rights, f"mode=1777,size={size or '50%'}")

    def _lay_out(self, layout: Layout, scripts: list[Script]) -> None:
        staged: list[tuple[str, int, str]] = []
        for mount in self._program["mounts"]:
            what = f"cannot mount {mount['source']} at {mount['target']}"
            with _about(what):
                make_source(mount)
                source = layout.stage(open_path(mount["source"]), read_only=mount["read_only"])
            staged.append((mount["target"], source, what))
        # `tasks` has the task's own files, and others that the keeper writes beside them later.
        tasks, sealed = self._plan["task_directory"].rpartition("/")[0], self._program["sealed"]
        if sealed or any(is_within(tasks, os.path.realpath(each[0])) for each in staged):
            with contextlib.suppress(OSError):
                staged.append((tasks, layout.stage(open_path(tasks)), f"cannot mount {tasks}"))
        staged.sort(key=lambda each: each[0].count("/"))
        for script in scripts:
            with _about(what := f"cannot put {script.path} back as it was submitted"):
                staged.append((script.path, layout.stage_file(script.content, script.mode), what))
        staged[:0] = self._stage_hosts_and_ssh(layout)  # First, so that a volume covers them.
        if sealed:
            with _about("cannot make the root file system read-only"):
                layout.seal("/")
        for target, source, what in staged:
            with _about(what):
                layout.place(source, target)
        with node_fault("the node cannot finish a mount namespace"):
            layout.finish()

    def _stage_hosts_and_ssh(self, layout: Layout) -> list[tuple[str, int, str]]:
        staged = []
        if self._program.get("hosts") and os.path.isfile("/etc/hosts"):
            with _about(what := "cannot add to /etc/hosts"), open("/etc/hosts", "rb") as file:
                # The host's own lines come first, so that its addresses keep their names.
                content = file.read() + f"\n{self._program['hosts']}".encode()
                trusted_by_sudo = self._account is not None and not self.outcome["confined"]
                source = layout.stage_file(content, 0o644, read_only=trusted_by_sudo)
            staged.append(("/etc/hosts", source, what))
        if self._program.get("private_ssh"):
            with _about("cannot set the host's ssh aside"):
                for path, source in stage_ssh(layout, self._program, self._plan["task_directory"]):
                    staged.append((path, source, f"cannot cover {path}"))
        return staged


@contextlib.contextmanager
def _about(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise failure(what, error) from None
