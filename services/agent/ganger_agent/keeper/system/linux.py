"""All that only Linux can do. Elsewhere each function does the little that it can."""

# ruff: noqa: PTH123, PTH110, PTH208
import contextlib
import os
import signal
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence

LINUX = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
_STATE, _PARENT, _SESSION, _START_TICKS = 0, 1, 3, 19
_HELD: Sequence[str] = ("RssAnon", "RssShmem", "VmSwap")
_SHARES: Sequence[str] = ("Pss_Anon", "Pss_Shmem", "SwapPss")
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def read(path: str) -> str:
    """A kernel file's text; empty if it has gone, as a process's files do at any moment."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that none can slip away."""
    if LINUX:
        import ctypes

        ctypes.pythonapi.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").strip()


@contextlib.contextmanager
def socket_address(directory: str, name: str) -> Iterator[str]:
    """A short way to a Unix socket, whose address may have only about a hundred bytes."""
    if not LINUX:
        with contextlib.chdir(directory):
            yield name
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def _stat(pid: int) -> list[str]:
    try:
        file = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            return os.read(file, 4096).rpartition(b")")[2].decode().split()
        finally:
            os.close(file)
    except OSError:
        return []


def start_ticks(pid: int) -> int | None:
    """When a live process began. With the boot id, it tells it from a later one of that pid."""
    fields = _stat(pid)
    return int(fields[_START_TICKS]) if fields and fields[_STATE] != "Z" else None


def children(pid: int) -> list[int]:
    try:
        if _LISTS_CHILDREN:
            threads = os.listdir(f"/proc/{pid}/task")
            listed = " ".join(read(f"/proc/{pid}/task/{thread}/children") for thread in threads)
            return [int(child) for child in listed.split()]
        everyone = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:
        return []
    return [other for other in everyone if _stat(other)[_PARENT : _PARENT + 1] == [str(pid)]]


def family(roots: Iterable[int]) -> list[int]:
    """The `roots` and all their descendants, parents first."""
    found = list(roots)
    for pid in found:
        found += children(pid)
    return found


def session_family(session: int) -> list[int]:
    """The processes of one container: this keeper's children in its session, and theirs."""
    own = children(os.getpid())
    return family(pid for pid in own if _stat(pid)[_SESSION : _SESSION + 1] == [str(session)])


def family_but(sessions: Collection[int]) -> list[int]:
    """This keeper's children outside these sessions, and theirs."""
    names = {str(session) for session in sessions}
    own = children(os.getpid())
    return family(pid for pid in own if names.isdisjoint(_stat(pid)[_SESSION : _SESSION + 1]))


def parent(pid: int) -> int | None:
    fields = _stat(pid)
    return int(fields[_PARENT]) if fields else None


def sizes(path: str) -> dict[str, int]:
    """In bytes, from the lines of a kernel file that are like "Name: 12 kB"."""
    lines = map(str.split, read(path).splitlines())
    return {words[0][:-1]: int(words[1]) * 1024 for words in lines if words[2:] == ["kB"]}


def memory_held(pids: Sequence[int], exact_above: float) -> int:
    """The bytes that the kernel cannot take back from these processes, which leaves out files.

    What they share is counted once only past `exact_above`, for that walks their page tables.
    """
    rough = {pid: _sum(sizes(f"/proc/{pid}/status"), _HELD) for pid in pids}
    if len(pids) == 1 or sum(rough.values()) <= exact_above:
        return sum(rough.values())
    held = 0
    for pid, most in rough.items():
        shares = sizes(f"/proc/{pid}/smaps_rollup")
        # Before Linux 5.3 a share includes files, and a process may hide its own or have gone.
        names = _SHARES if "Pss_Anon" in shares else ("Pss", "SwapPss")
        if not shares:
            shares, names = sizes(f"/proc/{pid}/status"), _HELD
        held += min(most, _sum(shares, names))
    return held


def _sum(amounts: dict[str, int], names: Iterable[str]) -> int:
    return sum(amounts.get(name, 0) for name in names)


def kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def signal_group(group: int, number: int) -> bool:
    """Signal a process group; return whether anyone was in it."""
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True
