"""How a job that was accepted can end badly. A refusal is a `GangerError`, as everywhere."""


class JobFailed(Exception):
    """The job ended without its final result."""


class UserCodeError(JobFailed):
    """The job's own code raised. `__cause__` is that exception, if it could be carried here."""

    def __init__(self, task: str, remote_traceback: str) -> None:
        super().__init__(task, remote_traceback)
        self.task = task
        """The task that raised, such as "mapper-2"."""
        self.remote_traceback = remote_traceback

    def __str__(self) -> str:
        return f"{self.task} raised an exception:\n{self.remote_traceback.rstrip()}"
