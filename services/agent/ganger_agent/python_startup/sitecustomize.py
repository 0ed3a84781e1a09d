"""Run by each Python of a job as it starts, since the agent puts this folder on PYTHONPATH.

It imports no launcher. When the program imports one, `_ganger_launchers` tells it about the job.
Both run in the job's own Python, so they use only the standard library and the syntax of 3.6.
"""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

_ADAPTERS = {
    "accelerate.commands.launch": "accelerate_launch",
    "accelerate.state": "accelerate_state",
    "deepspeed.launcher.runner": "deepspeed_runner",
    "deepspeed.launcher.launch": "deepspeed_launch",
    "jax._src.clusters": "jax_clusters",
    "lightning.fabric.cli": "fabric_run",
    "lightning_fabric.cli": "fabric_run",
    "lightning.fabric.plugins.environments.lightning": "lightning_environment",
    "lightning_fabric.plugins.environments.lightning": "lightning_environment",
    "torch.distributed.run": "torchrun",
    "transformers.trainer_jit_checkpoint": "trainer_checkpoints",
}
_HAVE_MAIN = ("accelerate_launch", "deepspeed_runner", "deepspeed_launch", "torchrun")


class _Loader:
    """Wraps a module's own loader, to adapt the module once it has been imported."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        self._loader.exec_module(module)
        adapt = getattr(__import__("_ganger_launchers"), _ADAPTERS[module.__name__])
        try:
            adapt(module)
        except AttributeError as error:
            # Another version of the library must still import: the job may not need the adapter.
            sys.stderr.write(f"ganger: {module.__name__} cannot be told about the job: {error}\n")

    def get_code(self, name: str) -> "Any":
        """For `python -m`, which would otherwise run a copy of the module that is not adapted."""
        if _ADAPTERS[name] not in _HAVE_MAIN:
            return self._loader.get_code(name)
        return compile(f"from {name} import main; main()", name, "exec")


class _Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _ADAPTERS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                spec.loader = _Loader(spec.loader)
                return spec
        return None


def _run_the_hidden_one() -> None:
    """The job or its Python may have a `sitecustomize` too, which this one stands in front of."""
    path, ours = sys.path[:], sys.modules.pop(__name__)
    folder = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [entry for entry in path if entry != folder]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        sys.path.append(folder)


if os.environ.get("GANGER_ADAPT_LAUNCHERS") == "1":
    sys.meta_path.insert(0, _Finder())
_run_the_hidden_one()
