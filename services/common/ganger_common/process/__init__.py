"""The start, the log and the end of a service's or an agent's process."""
