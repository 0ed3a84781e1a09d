"""The site's own test of whether a host is fit for work."""

import asyncio
import signal
import subprocess
import tempfile

from ganger.units import format_duration
from ganger_agent.keeper.system.linux import signal_group

TIMEOUT_SECONDS = 60.0
_TAIL_BYTES = 300


async def check_health(command: str, timeout: float = TIMEOUT_SECONDS) -> str:
    """Run a shell command. Returns the fault that it found, or nothing if it exits with 0."""
    try:
        with tempfile.TemporaryFile() as output:
            check = subprocess.Popen(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                code = await asyncio.to_thread(check.wait, timeout)
            except subprocess.TimeoutExpired:
                return f"the health check took over {format_duration(timeout)}"
            finally:
                signal_group(check.pid, signal.SIGKILL)
            output.seek(max(output.seek(0, 2) - _TAIL_BYTES, 0))
            lines = output.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()
    except OSError as error:
        return f"the health check cannot run: {error}"
    if code == 0:
        return ""
    return f"the health check failed: {lines[-1] if lines else f'exit code {code}'}"
