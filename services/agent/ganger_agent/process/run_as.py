"""`runAsUser`: root may have a container run as someone else. Nobody else has that right."""

import os
import pwd

from ganger.v1.task_pb2 import Container
from ganger_agent.keeper.spawn import StartError
from ganger_agent.process.accounts import Account


def account_of(container: Container, submitter: Account) -> Account:
    if submitter.ids is not None or os.geteuid() != 0:
        return submitter
    uid = container.run_as_user
    if not uid and container.run_as_non_root:
        message = f"container {container.name!r} has runAsNonRoot, and its submitter is root"
        raise StartError(f"{message}: add runAsUser, or submit it as another user")
    if not uid and not container.run_as_group:
        return submitter
    try:
        name, _, _, gid, _, home, _ = pwd.getpwuid(uid)
    except KeyError:
        name, gid, home = str(uid), uid, "/"
    gid = container.run_as_group if container.HasField("run_as_group") else gid
    return Account(name, home, {"uid": uid, "gid": gid, "groups": [gid]})
