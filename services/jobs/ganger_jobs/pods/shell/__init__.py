"""Reads command lines and shell scripts, to learn what they run."""
