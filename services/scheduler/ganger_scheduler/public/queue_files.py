"""Reading and writing queue files, and other files in Hadoop's form."""

from ganger_scheduler.queues import Queue, QueueConfig, from_text, to_yaml
from ganger_scheduler.queues.draft import located
from ganger_scheduler.queues.files import QueueFile, read_file
from ganger_scheduler.queues.hadoop.xml import parse_file as parse_hadoop_file
from ganger_scheduler.queues.hadoop.xml import write as write_hadoop_file
from ganger_scheduler.queues.kinds.properties import Properties
from ganger_scheduler.queues.terms import Part, Vector
from ganger_scheduler.queues.values import describe

__all__ = [
    "Part",
    "Properties",
    "Queue",
    "QueueConfig",
    "QueueFile",
    "Vector",
    "describe",
    "from_text",
    "located",
    "parse_hadoop_file",
    "read_file",
    "to_yaml",
    "write_hadoop_file",
]
