"""What the agent's `sitecustomize` does to a Python that starts no launcher."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from ganger_agent.process.plan import PYTHON_STARTUP


def python(code, *paths):
    env = {
        "GANGER_ADAPT_LAUNCHERS": "1",
        "PYTHONPATH": ":".join([PYTHON_STARTUP, *map(str, paths)]),
    }
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_it_is_silent_and_loads_no_adapter():
    assert python("import sys; print('_ganger_launchers' in sys.modules)") == "False\n"


def test_the_users_own_sitecustomize_still_runs_and_can_be_imported(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine'); value = 1")
    assert python("import sitecustomize; print(sitecustomize.value)", tmp_path) == "mine\n1\n"


def test_an_error_in_the_users_own_is_reported_as_python_would(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import absent")
    output = python("print('goes on')", tmp_path)
    assert "goes on" in output and "No module named 'absent'" in output


def test_a_version_of_a_library_that_it_does_not_know_is_named_and_still_imports(tmp_path):
    (tmp_path / "accelerate/commands").mkdir(parents=True)
    (tmp_path / "accelerate/__init__.py").touch()
    (tmp_path / "accelerate/commands/launch.py").write_text("value = 1")
    (tmp_path / "accelerate/state.py").write_text("value = 2")
    code = "import accelerate.commands.launch as a, accelerate.state as b; print(a.value, b.value)"
    output = python(code, tmp_path)
    assert output.startswith("1 2\n") and output.count("cannot be told about the job") == 2


@pytest.mark.parametrize("path", sorted(Path(PYTHON_STARTUP).glob("*.py")), ids=lambda p: p.name)
def test_an_old_python_can_read_it(path):
    assert ast.parse(path.read_text(), feature_version=(3, 6)).body


def test_a_job_keeps_its_pythonpath_and_can_do_without(cluster):
    show = ["--", "sh", "-c", 'echo "$PYTHONPATH $LOCAL_RANK"']
    given = ["run", "-e", "PYTHONPATH=/mine", "-e", "LOCAL_RANK=5"]
    assert f"{PYTHON_STARTUP}:/mine 5\n" in cluster.ganger(*given, *show).stdout
    plain = cluster.ganger(*given, "-e", "GANGER_ADAPT_LAUNCHERS=0", *show).stdout
    assert "/mine 5\n" in plain and PYTHON_STARTUP not in plain
