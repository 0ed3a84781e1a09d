import signal
from contextlib import ExitStack

import pytest
from hypothesis.internal.conjecture import providers

import ganger
from tests.cluster import LocalCluster, environment, until


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Jobs find this Python first, and nothing finds the developer's own cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GANGER_CONFIG", raising=False)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in ("PATH", "XDG_CONFIG_HOME"):
            patch.setenv(name, environment()[name])
        yield


@pytest.fixture(scope="session", autouse=True)
def _children_hear_signals():
    """Under nohup or in the background these are ignored. Unlike a handler, that is inherited."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    shared = LocalCluster(tmp_path_factory.mktemp("cluster")).start()
    yield shared
    shared.stop()


@pytest.fixture
def cluster(_shared_cluster):
    """Two idle nodes of NODE_SIZE. Shared, so leave its queues and nodes as they are."""
    yield _shared_cluster
    client = _shared_cluster.client
    for job in client.list_jobs():
        if not job.settled or not ganger.finished(job):
            client.delete(job, force=True)
    until(lambda: not any(node.tenants for node in client.list_nodes()), "the cluster to empty")


@pytest.fixture
def start_cluster(tmp_path):
    """Starts a cluster of the test's own, with the options of `LocalCluster`."""
    with ExitStack() as stack:

        def start(directory=tmp_path / "cluster", **options):
            own = LocalCluster(directory, **options)
            stack.callback(own.stop)
            return own.start()

        yield start


@pytest.fixture(scope="session", autouse=True)
def _repeatable_examples():
    """Hypothesis mixes in constants from whatever is imported, so a seed alone fixes nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(providers, "_get_local_constants", lambda: providers._local_constants)
        yield
