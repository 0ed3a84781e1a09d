"""The limits on input that more than one hop has to know. Each is declared here alone.

The first service that an input reaches holds it to them, whatever its client has checked.
"""

MAX_MESSAGE_BYTES = 32 * 2**20
"""What a client or an agent receives."""
MAX_FILE_BYTES = 8 * 2**20
"""Of a file of manifests or of queues."""

KEEPALIVE_SECONDS = 10
"""A silent peer is pinged after this long, and given up after as long again."""

MAX_NAME = 256
"""Characters, in any id, name or label."""
MAX_REMARK = 1000
"""Characters of what is said about a task, a job or a node. The rest is cut off."""
MAX_SECONDS = 10**10
"""Of any length of time, and of any time since 1970."""

MIN_AMOUNT = 0.001
MAX_AMOUNT = 10**12
"""Of any one resource, so that thousandths of it still add up within 64 bits."""
MAX_GPUS = 1024
"""Of one node."""
MAX_LABELS = 256
"""Of one node, which may have as many taints and kinds of resource."""

MAX_DEMAND_BYTES = 2**20
MAX_REQUESTS = 1000
MAX_SLOTS = 100_000
MAX_RESOURCE_NAMES = 32
"""Of one slot, and so of one replica."""
MAX_PORTS = 1024

MAX_VARIABLES = 2_000
MAX_WORD_BYTES = 128 * 2**10 - 1
"""Linux refuses to start a program with a longer argument or variable."""
MAX_SCRIPT_BYTES = 2**20
MAX_SCRIPT_MENTIONS = 512
"""Of one command. Each costs the agent a pass over its argument."""
MAX_TASK_FILES = 4096
"""The agent does nothing else while it writes them."""
MAX_TASK_BYTES = 7 * 2**19
"""A task of this size, with its grant, fits the smallest `limits.message_mib`."""
