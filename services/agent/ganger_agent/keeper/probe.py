"""`probe.py DIRECTORY`: exits 0 if this host can give a task mounts, and else prints why not.

It makes some, since a host may allow a namespace and then refuse every mount in it.
"""

import os
import sys

sys.path.append(os.path.normpath(f"{__file__}/../../.."))

from ganger_agent.keeper.mounts.namespaces import Namespaces
from ganger_agent.keeper.spawn import StartError

directory = sys.argv[1]
plan = {"account": None, "log_directory": directory, "task_directory": f"{directory}/probe"}
mount = {"source": "/dev", "target": f"/ganger-probe-{os.getpid()}", "read_only": True}
program = {"name": "probe", "command": [], "env": {}, "directory": "", "scripts": []}
try:
    Namespaces(plan | {"memory_directories": {}}).prepare(
        program | {"mounts": [mount | {"create_within": ""}], "isolated": True, "sealed": False}
    )
except StartError as error:
    sys.exit(str(error))
