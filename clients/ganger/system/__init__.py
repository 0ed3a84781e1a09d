"""This process and its machine: files, forks and the terminal."""
