"""The checkpointing page's other way for a Hugging Face Trainer to save."""

import pytest

from tests.system.test_trainer_checkpointing import RECIPE, TRAINER, check_no_step_is_lost

LATE = """
from transformers.trainer_jit_checkpoint import JITCheckpointCallback
[own] = [each for each in trainer.callback_handler.callbacks if type(each) is JITCheckpointCallback]
own.jit_manager.kill_wait += arguments.process_index
"""


@pytest.mark.timeout(600)
def test_enable_jit_checkpoint_saves_though_one_rank_hears_late(start_cluster, tmp_path):
    trainer = TRAINER.replace("use_cpu=True", "use_cpu=True, enable_jit_checkpoint=True")
    resume = RECIPE.replace("trainer.add_callback(SaveOnStop())", "")
    assert resume != RECIPE
    check_no_step_is_lost(start_cluster, tmp_path, trainer + LATE + resume)
