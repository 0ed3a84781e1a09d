"""The two commands of Kubeflow's SDK that cannot run as they are written."""

import posixpath
import re
from collections.abc import Sequence

from ganger_jobs.documents.fields import Fields

SCRATCH_VARIABLE = "GANGER_FUNCTION_DIR"
TUNE = ("tune", "run")
_FUNCTION_FILE = re.compile(
    r'^printf "%s" "\$SCRIPT" > "(?P<file>[^"$`\n]+)"\n(?P<program>[^\n"]+) "(?P=file)"\s*\Z', re.M
)
_PIP_LOG = re.compile(r'^LOG_FILE="?[\w/.-]*pip_install\.log"?$', re.M)
_KEPT_OF_THE_RUNTIME = (
    *("output_dir=", "tokenizer.path=", "tokenizer.merges_file=", "checkpointer.checkpoint_dir="),
)


def with_own_files(word: str) -> str:
    """A script of the SDK writes its function to a file that has the name of the user's own.

    A container loses nothing by that. A plain process would overwrite the user's source, so each
    process gets a file of its own in its replica's directory.
    """
    found = _FUNCTION_FILE.search(word)
    if not found:
        return word
    own = f"${{{SCRATCH_VARIABLE}}}/${{BASHPID}}"
    file = f'"{own}-{posixpath.basename(found["file"])}"'
    start = _PIP_LOG.sub(lambda _: f'LOG_FILE="{own}-pip.log"', word[: found.start()], count=1)
    if installs_packages(start):
        # Replicas on one host share its Python, and two pips at once can leave a package broken.
        start = f'exec 9< "$HOME"; flock 9\n{start}exec 9<&-\n'
    return f'{start}printf "%s" "$SCRIPT" > {file}\n{found["program"]} {file}'


def installs_packages(script: str) -> bool:
    return "-m pip install" in script


def tune_command(
    body: Fields, runtimes_command: Sequence[str], nodes: int, *, one_device: bool
) -> list[str]:
    """TorchTune's `tune run`, with the recipe and the config that Trainer would choose."""
    reference, trainer = body.child("runtimeRef"), body.child("trainer")
    parts = reference.word("name").split("-")
    if len(parts) != 3:
        message = "`tune run` takes its model from a name like torchtune-llama3.2-1b"
        raise reference.error(message, "name")
    arguments = " ".join(trainer.texts("args"))
    quantized = "model.quantize_base" in arguments and "model.use_dora" not in arguments
    method = "qlora" if quantized else "lora" if "model.lora_attn_modules" in arguments else "full"
    if nodes > 1 and method != "full":
        raise trainer.error("must be 1 for TorchTune's LoRA", "numNodes")
    single = nodes == 1 and one_device
    recipe = "full_finetune" if method == "full" else "lora_finetune"
    layout = "_single_device" if single else "_multinode" if nodes > 1 else ""
    return [
        *TUNE,
        *(() if single else ["--rdzv_endpoint=$(PET_MASTER_ADDR):$(PET_MASTER_PORT)"]),
        recipe + ("_single_device" if single else "_distributed"),
        "--config",
        f"{parts[1].replace('.', '_')}/{parts[2].upper()}_{method}{layout}",
        *(word for word in runtimes_command if word.startswith(_KEPT_OF_THE_RUNTIME)),
    ]
