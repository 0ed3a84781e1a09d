"""An ordinary user, whose work must not notice anything."""

import threading
import time

import ganger
from ganger.jobs.status import state_name

PATIENCE = 60


class Neighbour(threading.Thread):
    """Keeps one long job running on the real node, and runs short ones there one after another."""

    def __init__(self, config):
        super().__init__()
        self._client = ganger.Client(config)
        self._stopping = threading.Event()
        self._long = self._submit("sleep", "1000000")
        self.seconds = []
        """How long each short job took."""
        self.faults = []

    def _submit(self, *command):
        job = ganger.command_job(command, resources={"vcores": 0, "calm": 1})
        return self._client.submit(job, queue="calm", working_directory="/").jobs[0]

    def run(self):
        while not self._stopping.wait(0.2):
            began = time.monotonic()
            try:
                state = state_name(self._client.wait(self._submit("true"), timeout=PATIENCE))
            except ganger.GangerError as error:
                state = f"{error.reason}: {error}"
            self.seconds.append(time.monotonic() - began)
            if state != "Succeeded":
                self.faults.append(f"the neighbour's job: {state}")

    def finish(self):
        self._stopping.set()
        self.join()
        with self._client:
            job = self._client.get(self._long)
            self._client.delete(job, force=True)
        if (state_name(job), len(job.replicas[0].attempts)) != ("Running", 1):
            self.faults.append(f"the neighbour's long job was disturbed: {job}")
