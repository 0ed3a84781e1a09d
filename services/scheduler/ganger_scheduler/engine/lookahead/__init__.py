"""Copies of the engine, run into the future for start estimates and dry runs."""
