"""Starting a job, and taking its results as they come."""

import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, Protocol, Self

from ganger.errors import invalid
from ganger.imru.caller.checkpoint_files import default_path
from ganger.imru.caller.in_process import InProcessExecution
from ganger.imru.caller.progress import Progress
from ganger.imru.caller.retries import Retries
from ganger.imru.codecs import Codec
from ganger.imru.model import Job, Result
from ganger.imru.program import Program
from ganger.imru.settings import InProcess, Merged, Settings, merge


class Execution(Protocol):
    """A job on one of the runtimes."""

    name: str
    retries: Retries

    def next_result(self) -> list[memoryview] | None:
        """None once the job has ended well, or has been closed."""
        ...

    def close(self) -> None: ...


class Run(Generic[Result]):
    """A job that has been started. Iterate over it for the results, each exactly once.

    Leaving the loop early stops the job, unless the loop is inside `with run:`; then leaving
    that block does.
    """

    def __init__(self, execution: Execution, progress: Progress, codec: Codec[Result]) -> None:
        self._execution = execution
        self._progress = progress
        self._codec = codec
        self._in_block = False

    @property
    def name(self) -> str:
        """As in `ganger list`."""
        return self._execution.name

    @property
    def checkpoint(self) -> Path | None:
        """The file from which `JobSettings(checkpoint=...)` goes on, if this run is cut short."""
        return self._progress.path

    @property
    def retries(self) -> int:
        """How many the job has spent so far."""
        return self._execution.retries.spent

    def __iter__(self) -> Iterator[Result]:
        try:
            while True:
                yield next(self)
        except StopIteration:
            return
        finally:
            if not self._in_block:
                self.close()

    def __next__(self) -> Result:
        try:
            if (parts := self._execution.next_result()) is None:
                raise StopIteration
            return self._codec.decode(parts)
        except BaseException as error:
            # A final result that could not be decoded has not reached the caller.
            self._progress.close(keep_file=not isinstance(error, StopIteration))
            self.close()
            raise

    def __enter__(self) -> Self:
        self._in_block = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the job, if it has not ended, and keep its checkpoint. Any thread may call this."""
        try:
            self._progress.close()
        finally:
            self._execution.close()


def start(job: Job[Any, Any, Result], *settings: Settings | None) -> Run[Result]:
    """Submit a job, on the local runtime unless the settings name another."""
    if not isinstance(job, Job):
        raise invalid(f"the first argument must be an imru.Job, not {job!r:.80}")
    merged, program = merge(*settings), Program(job)
    name = f"{merged.job.name or 'imru'}-{secrets.token_hex(4)}"
    progress = Progress(_checkpoint_path(merged, name), program.mappers)
    try:
        return Run(_execute(name, program, merged, progress), progress, job.result_codec)
    except BaseException:
        progress.close()
        raise


def _checkpoint_path(settings: Merged, name: str) -> Path | None:
    if settings.job.checkpoint is not None:
        return Path(settings.job.checkpoint).expanduser().absolute()
    return None if isinstance(settings.runtime, InProcess) else default_path(name)


def _execute(name: str, program: Program, settings: Merged, progress: Progress) -> Execution:
    # A job that an earlier caller finished has only its results to give, and needs no tasks.
    if isinstance(settings.runtime, InProcess) or progress.outbox.complete:
        return InProcessExecution(program, settings, progress)
    # Tasks import this package too, and have no use for gRPC.
    from ganger.imru.caller.driver import Driver
    from ganger.imru.caller.hosting import ClusterHost

    return Driver(program, settings, ClusterHost(name, settings, program.mappers), progress)


def run(job: Job[Any, Any, Result], *settings: Settings | None) -> list[Result]:
    """Run a job to its end. The last of its results is the final one."""
    with start(job, *settings) as started:
        return list(started)
