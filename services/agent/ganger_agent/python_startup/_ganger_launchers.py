"""Tells launchers what they read from no variable: the job's replicas, its port and its GPUs.

Each public function is given a module that has just been imported; `sitecustomize` has the list.
Most only fill in the launcher's parsed arguments, as the user could have with flags.
"""

import base64
import functools
import json
import os
import sys
from argparse import Namespace
from collections import OrderedDict
from typing import Any, Callable  # noqa: UP035

_DEFAULT_PORTS = (29400, 29500)


class _Job:
    """This replica's place in a job of fixed size, from torchrun's variables."""

    def __init__(self) -> None:
        self.nodes = int(os.environ["PET_NNODES"])
        self.rank = int(os.environ["PET_NODE_RANK"])
        self.address = os.environ["PET_MASTER_ADDR"]
        self.own_hosts = (self.address, "localhost", "127.0.0.1")
        self._port = int(os.environ["PET_MASTER_PORT"])

    def port(self, given: "int | None") -> int:
        """The granted one, unless a flag names another. Jobs would share the usual ones."""
        return given if given and given not in _DEFAULT_PORTS else self._port


def _job() -> "_Job | None":
    fixed = os.environ.get("PET_NNODES", "").isdigit() and "PET_MASTER_PORT" in os.environ
    return _Job() if fixed else None


def _gpus() -> "list[str]":
    return [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]


def _processes() -> int:
    """For each replica. A script may have narrowed CUDA_VISIBLE_DEVICES."""
    asked, gpus = os.environ.get("PET_NPROC_PER_NODE", ""), len(_gpus())
    count = int(asked) if asked.isdigit() else max(gpus, 1)
    return min(count, gpus or count)


def _granted(numbers: "list[Any]") -> "list[str]":
    """CUDA's names for the replica's GPUs of these numbers. Launchers count among the host's."""
    gpus = _gpus()
    if not gpus:
        return ["-1"] * len(numbers)
    names = [str(number) for number in numbers]
    if all(name.isdigit() and int(name) < len(gpus) for name in names):
        return [gpus[int(name)] for name in names]
    if not set(names) <= set(gpus):
        sys.exit(f"ganger: the launcher asks for GPUs {','.join(names)} of a replica's {len(gpus)}")
    return names


def _around(owner: Any, name: str) -> "Callable[[Callable[..., Any]], None]":
    """Decorates what to call in place of `owner.name`. It gets the original first."""

    def replace(wrapper: "Callable[..., Any]") -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, wrapped)

    return replace


# PyTorch


def torchrun(module: Any) -> None:
    @_around(module, "run")
    def _(run: Any, args: Namespace) -> Any:
        job = _job()
        if job is not None and set(str(args.nnodes).split(":")) == {str(job.nodes)}:
            if args.master_port:
                args.master_port = job.port(int(args.master_port))
            host, _, port = args.rdzv_endpoint.rpartition(":")
            if port.isdigit() and int(port) in _DEFAULT_PORTS and host in job.own_hosts:
                args.rdzv_endpoint = f"{host}:{job.port(None)}"
        return run(args)


# Accelerate


def accelerate_launch(module: Any) -> None:
    @_around(module, "_validate_launch_command")
    def _(merge_config: Any, args: Namespace) -> Any:
        flags = Namespace(**vars(args))
        has_config = args.config_file or (
            os.path.isfile(module.default_config_file) and not args.cpu  # noqa: PTH113
        )
        if not has_config:
            # Set beforehand, or it warns of defaults that are then not used.
            job = _job()
            args.num_machines = args.num_machines or 1
            total = _processes() * (job.nodes if job else args.num_machines)
            if total > 1 or not args.multi_gpu:
                args.num_processes = args.num_processes or total
        result = merge_config(args)
        if args.gpu_ids not in (None, "all"):
            args.gpu_ids = ",".join(_granted(str(args.gpu_ids).replace(" ", "").split(",")))
        if not args.tpu and not getattr(args, "mpirun_hostfile", None):
            _place_accelerate(args, flags)
        return result


def _place_accelerate(args: Namespace, flags: Namespace) -> None:
    """`flags` are from the command line alone: a config file's addresses are another cluster's."""
    job = _job()
    if job is None:
        if "PET_RDZV_ENDPOINT" in os.environ and args.num_machines == 1:
            # torchrun takes the rest of an elastic rendezvous from its variables.
            args.rdzv_backend = os.environ.get("PET_RDZV_BACKEND", "c10d")
            args.rdzv_conf = os.environ.get("PET_RDZV_CONF", "")
            args.max_restarts = args.max_restarts or int(os.environ.get("PET_MAX_RESTARTS", 0))
            args.main_process_port = 0
            _use_torchrun(args)
        return
    if args.num_machines not in (1, job.nodes):
        if flags.main_process_ip:
            return
        sys.exit(f"ganger: num_machines is {args.num_machines}, but the replicas are {job.nodes}")
    counts_all = args.num_processes > _processes() and not args.num_processes % job.nodes
    if args.num_machines == 1 and not counts_all:
        args.num_processes *= job.nodes
    args.num_machines, args.machine_rank = job.nodes, job.rank
    args.main_process_ip = job.address
    args.main_process_port = job.port(flags.main_process_port)
    args.rdzv_backend, args.same_network = "static", True
    if args.num_processes > 1:
        _use_torchrun(args)


def _use_torchrun(args: Namespace) -> None:
    args.deepspeed_multinode_launcher = "standard"
    if args.use_deepspeed or args.use_fsdp or args.use_megatron_lm:
        return
    torch = sys.modules["torch"]
    on_cpu = args.cpu or getattr(args, "use_cpu", False)
    if on_cpu or (hasattr(torch, "accelerator") and not torch.accelerator.is_available()):
        # Without it, ranks that find no GPU each train a model of their own.
        os.environ["ACCELERATE_USE_CPU"] = "true"
    args.multi_gpu, args.cpu = True, False


def accelerate_state(module: Any) -> None:
    @_around(module.PartialState, "__init__")
    def _(initialize: Any, *args: Any, **kwargs: Any) -> None:
        # Accelerate joins the other replicas only if this is set.
        if _is_whole_replica() and os.environ["WORLD_SIZE"] != "1" and _gpus():
            os.environ.setdefault("LOCAL_RANK", "0")
        initialize(*args, **kwargs)


def _is_whole_replica() -> bool:
    """Whether no launcher has divided the replica among processes."""
    return "WORLD_SIZE" in os.environ and os.environ["WORLD_SIZE"] == os.environ.get("PET_NNODES")


# Transformers


def trainer_checkpoints(module: Any) -> None:
    """Left to `enable_jit_checkpoint`, ranks may stop at different steps, hang and save nothing."""

    def together(hook: Any, callback: Any, args: Any, *rest: Any, **kwargs: Any) -> Any:
        torch, manager = sys.modules["torch"], callback.jit_manager
        if manager and args.world_size > 1 and torch.distributed.is_initialized():
            if hook.__name__ != "on_step_end":
                return None
            votes = torch.tensor(int(manager.is_checkpoint_requested), device=args.device)
            torch.distributed.all_reduce(votes)
            if not votes.item():
                return None
            manager.is_checkpoint_requested = True
        return hook(callback, args, *rest, **kwargs)

    for name in ("on_step_end", "on_step_begin", "on_pre_optimizer_step", "on_epoch_end"):
        _around(module.JITCheckpointCallback, name)(together)


# DeepSpeed


def deepspeed_runner(module: Any) -> None:
    hosts: "dict[str, int]" = OrderedDict()  # noqa: UP037
    read_hostfile = module.fetch_hostfile

    @_around(module, "parse_args")
    def _(parse: Any, *words: Any, **kwargs: Any) -> Any:
        args, job = parse(*words, **kwargs), _job()
        if job is None:
            return args
        exists = os.path.isfile(args.hostfile)  # noqa: PTH113
        listed = read_hostfile(args.hostfile) if exists else {}
        if len(listed) not in (0, 1, job.nodes) or args.num_nodes not in (-1, 1, job.nodes):
            if args.no_ssh and args.master_addr:
                return args
            asked = args.num_nodes if args.num_nodes > 1 else len(listed)
            sys.exit(f"ganger: deepspeed is given {asked} nodes, but the replicas are {job.nodes}")
        if len(listed) == job.nodes:
            hosts.update(listed)
        else:
            name, slots = next(iter(listed.items()), ("localhost", len(_gpus()) or _processes()))
            names = [f"replica-{rank}" for rank in range(job.nodes)] if job.nodes > 1 else [name]
            hosts.update((each, slots) for each in names)
            for key in ("include", "exclude"):
                if getattr(args, key):
                    filters = (getattr(args, key).replace(name, each) for each in names)
                    setattr(args, key, "@".join(filters))
            if not (listed or args.include or args.exclude) and args.num_gpus < 0:
                args.num_gpus = _processes()
        # Every replica runs this command, so none has to start the others.
        args.no_ssh, args.node_rank, args.num_nodes = True, job.rank, -1
        args.master_addr, args.master_port = job.address, job.port(args.master_port)
        return args

    module.fetch_hostfile = lambda path: hosts or read_hostfile(path)


def deepspeed_launch(module: Any) -> None:
    @_around(module, "parse_args")
    def _(parse: Any) -> Any:
        """The numbers of this node's slots would become its CUDA_VISIBLE_DEVICES."""
        args = parse()
        world = json.loads(base64.urlsafe_b64decode(args.world_info).decode())
        node = list(world)[args.node_rank]
        if _gpus() or _job():
            world[node] = _granted(world[node])
        args.world_info = base64.urlsafe_b64encode(json.dumps(world).encode()).decode()
        return args


# Lightning


def lightning_environment(module: Any) -> None:
    @_around(module.LightningEnvironment, "__init__")
    def _(initialize: Any, *args: Any, **kwargs: Any) -> None:
        # With this set, Lightning would wait for a launcher to start its other processes.
        if _is_whole_replica() and os.environ.get("LOCAL_RANK") == "0":
            del os.environ["LOCAL_RANK"]
        initialize(*args, **kwargs)

    def validate_settings(cluster: Any, num_devices: int, num_nodes: int) -> None:
        """Lightning checks nothing here, and would wait for ranks that never come."""
        job = _job()
        if job is None or cluster.creates_processes_externally:
            return
        if cluster.main_address == job.address and not cluster.node_rank() < num_nodes <= job.nodes:
            sys.exit(f"ganger: num_nodes is {num_nodes}, but the replicas are {job.nodes}")

    module.LightningEnvironment.validate_settings = validate_settings


def fabric_run(module: Any) -> None:
    @_around(module, "main")
    def _(main: Any, args: Namespace, script_args: Any = None) -> Any:
        job = _job()
        if job is not None and args.num_nodes in (1, job.nodes):
            args.num_nodes, args.node_rank, args.main_address = job.nodes, job.rank, job.address
            args.main_port = job.port(args.main_port)
        return main(args, script_args)


# JAX


def jax_clusters(module: Any) -> None:
    class GangerCluster(module.ClusterEnv):  # type: ignore[misc]
        """JAX registers each subclass, and asks this one after those of Open MPI and others."""

        name = "ganger"

        @classmethod
        def is_env_present(cls) -> bool:
            divided = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "LOCAL_WORLD_SIZE"} & set(os.environ)
            return "JAX_PROCESS_ID" in os.environ and not divided

        @classmethod
        def get_coordinator_address(cls, *args: Any, **kwargs: Any) -> str:
            return os.environ["JAX_COORDINATOR_ADDRESS"]

        @classmethod
        def get_process_count(cls) -> int:
            return int(os.environ["JAX_NUM_PROCESSES"])

        @classmethod
        def get_process_id(cls) -> int:
            return int(os.environ["JAX_PROCESS_ID"])
