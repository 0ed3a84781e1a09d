"""Writes a task's file or folder to its output as a tar archive, and then a report to its errors.

Its input is the task's view of the host, with a "path", an "account" and a "home". It takes on the
account for good before it looks at any file, so all that it needs is imported first.
"""

# ruff: noqa: PTH115, PTH116, PTH118, PTH208
import errno
import json
import os
import stat
import sys
import tarfile
from typing import Any, BinaryIO

sys.path.append(os.path.normpath(f"{__file__}/../../.."))

from ganger_agent.keeper.system.mounting import is_within, source_of

_CHUNK_BYTES = 2**17
_MOST_LINKS, _MOST_REMARKS = 40, 20
_REASONS = {errno.ENOENT: "NOT_FOUND", errno.ENOTDIR: "NOT_FOUND", errno.EACCES: "FORBIDDEN"}
_REMEDY = "Have the job write its results to a volume, or give it --workdir"


class RefusalError(Exception):
    pass


class View:
    """Turns the paths that a task saw into the host's."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self.mounts = {os.path.normpath(path): host for path, host in request["mounts"].items()}

    def on_host(self, path: str) -> str | None:
        """None for what was part of a container."""
        return source_of(path, self.mounts) or (None if self._request["image"] else path)

    def find(self) -> str:
        """The path that was asked for, with its links followed as the task would follow them."""
        request = self._request
        path = request["path"]
        if path.partition("/")[0] == "~":
            path = request["home"] + path[1:]
        if request["image"] and not os.path.join(request["directory"], path).startswith("/"):
            raise RefusalError("only its image knew the working directory: give a full path")
        path = os.path.join(request["directory"] or request["home"], path)
        found, rest, links = "/", path.split("/")[::-1], 0
        while rest:
            step = os.path.normpath(os.path.join(found, rest.pop()))
            host = self.on_host(step)
            if host is None or step in self.mounts or not os.path.islink(host):  # noqa: PTH114
                found = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(host)
            found = "/" if target.startswith("/") else found
            rest += target.split("/")[::-1]
        self._require_kept(found)
        return found

    def _require_kept(self, path: str) -> None:
        host, own = self.on_host(path), self._request["own"]
        if host is None and self._request["lacks_tar"]:
            raise RefusalError("it is in no volume, and the image lacks sh or tar to read it with")
        if host is None:
            raise RefusalError(f"{path} is in no volume, so it went with the container. {_REMEDY}")
        if is_within(host, own) and not os.path.lexists(own):
            raise RefusalError(f"{path} was temporary, and went when the task ended. {_REMEDY}")


class Archive:
    """Writes a file or a folder, as a task sees it, to a tar stream."""

    def __init__(self, view: View, out: BinaryIO) -> None:
        self._view, self._out = view, out
        self.warnings: list[str] = []
        self.omissions: list[str] = []

    def write(self, top: str) -> None:
        host = self._view.on_host(top) or ""
        mode = os.stat(host).st_mode
        if stat.S_ISREG(mode):
            self._file(host, os.path.basename(top))  # noqa: PTH119
        elif stat.S_ISDIR(mode):
            self._tree(top)
        else:
            raise RefusalError("it is neither a file nor a folder")
        self._out.write(bytes(2 * tarfile.BLOCKSIZE))

    def _tree(self, top: str) -> None:
        waiting = [(top, ".")]
        while waiting:
            path, name = waiting.pop()
            try:
                inside = self._entry(path, name, follow=path == top or path in self._view.mounts)
            except BrokenPipeError:
                raise
            except OSError as error:
                if path == top:
                    raise
                gone = isinstance(error, FileNotFoundError)
                _note(self.warnings if gone else self.omissions, name, error.strerror or "")
            else:
                waiting += [(os.path.join(path, each), f"{name}/{each}") for each in inside]

    def _entry(self, path: str, name: str, *, follow: bool) -> list[str]:
        """Returns the names in it, if it is a folder."""
        host = self._view.on_host(path) or ""
        status = os.stat(host, follow_symlinks=follow)
        if stat.S_ISDIR(status.st_mode):
            points = map(os.path.split, self._view.mounts)
            inside = {*os.listdir(host), *(last for up, last in points if up == path and last)}
            self._header(name, status, tarfile.DIRTYPE)
            return sorted(inside, reverse=True)
        if stat.S_ISLNK(status.st_mode):
            self._header(name, status, tarfile.SYMTYPE, os.readlink(host))
        elif stat.S_ISREG(status.st_mode):
            self._file(host, name)
        else:
            _note(self.warnings, name, "left out, as it is neither a file nor a folder")
        return []

    def _file(self, host: str, name: str) -> None:
        with os.fdopen(os.open(host, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            self._header(name, status, tarfile.REGTYPE)
            left = status.st_size
            while left:
                try:
                    data = file.read(min(left, _CHUNK_BYTES))
                except OSError as error:
                    raise RefusalError(f"{name}: {error.strerror}") from None
                if not data:
                    raise RefusalError(f"{name} shrank while it was read: try again")
                left -= self._out.write(data)
            self._out.write(bytes(-status.st_size % tarfile.BLOCKSIZE))
            if os.fstat(file.fileno()).st_mtime_ns != status.st_mtime_ns:
                _note(self.warnings, name, "it changed while it was read")

    def _header(self, name: str, status: os.stat_result, kind: bytes, link: str = "") -> None:
        info = tarfile.TarInfo(name)
        info.type, info.linkname, info.mode = kind, link, stat.S_IMODE(status.st_mode)
        info.size = status.st_size if kind == tarfile.REGTYPE else 0
        info.mtime = int(status.st_mtime)
        self._out.write(info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape"))


def _note(remarks: list[str], name: str, what: str) -> None:
    if len(remarks) < _MOST_REMARKS:
        remarks.append(f"{name.removeprefix('./')[-200:]}: {what}")
    elif len(remarks) == _MOST_REMARKS:
        remarks.append("and more")


def main() -> None:
    request = json.load(sys.stdin)
    if (account := request["account"]) is not None:
        os.setgroups(account["groups"])
        os.setgid(account["gid"])
        os.setuid(account["uid"])
    view, path = View(request), ""
    report: dict[str, Any]
    with os.fdopen(1, "wb", buffering=_CHUNK_BYTES) as out:
        archive = Archive(view, out)
        try:
            archive.write(path := view.find())
            report = {"warnings": archive.warnings, "omissions": archive.omissions}
        except RefusalError as error:
            report = {"reason": "WRONG_STATE", "error": str(error)}
        except OSError as error:
            cause = f"{path[-300:]}: {error.strerror}".removeprefix(": ")
            report = {"reason": _REASONS.get(error.errno or 0, "WRONG_STATE"), "error": cause}
    json.dump(report, sys.stderr)


if __name__ == "__main__":
    main()
