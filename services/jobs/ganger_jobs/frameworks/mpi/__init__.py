"""Jobs in which mpirun starts its daemons in the replicas through Ganger, so none needs sshd."""

from ganger_jobs.frameworks.mpi.command import MpiCommand
from ganger_jobs.frameworks.mpi.job import Mpi, MpiSettings

__all__ = ["Mpi", "MpiCommand", "MpiSettings"]
