"""Reading a configuration from this machine's files. A service does this only for its own."""

import os
from dataclasses import dataclass
from pathlib import Path

from ganger.system.files import read_text
from ganger_scheduler.queues import from_text, is_xml
from ganger_scheduler.queues.draft import located
from ganger_scheduler.queues.hadoop import xml as hadoop_xml
from ganger_scheduler.queues.hadoop.keys import read_keys
from ganger_scheduler.queues.kinds.mapping_rules import FILE_KEY, JSON_KEY, is_json, parse_json
from ganger_scheduler.queues.kinds.properties import PREFIX, Properties
from ganger_scheduler.queues.kinds.xml import Keys
from ganger_scheduler.queues.model import QueueConfig


@dataclass(frozen=True)
class QueueFile:
    config: QueueConfig
    name: str
    text: str
    """Stands alone: `from_text(text, name)` gives an equal configuration on any machine."""


def read_file(path: Path) -> QueueFile:
    """Read and check a file of either form, with its includes and environment variables."""
    if not is_xml(path.name):
        text = read_text(path)
        return QueueFile(from_text(text, str(path)), path.name, text)
    with located(str(path)):
        properties = hadoop_xml.parse_file(path, os.environ)
        _inline_rules(properties, path.parent)
        keys = Keys(properties)
        config = read_keys(keys)
    # Only the keys that matter travel: an included site file may hold passwords.
    return QueueFile(config, path.name, hadoop_xml.write(keys.in_effect))


def _inline_rules(properties: Properties, folder: Path) -> None:
    """Put the JSON rules that a file holds in place of its name."""
    keys = Keys(properties)
    if is_json(keys) and not keys.get(JSON_KEY, str) and (name := keys.get(FILE_KEY, str)):
        with located(FILE_KEY):
            text = read_text(folder / name)
            parse_json(text)
        del properties.raw[PREFIX + FILE_KEY]
        properties.raw[PREFIX + JSON_KEY] = text
