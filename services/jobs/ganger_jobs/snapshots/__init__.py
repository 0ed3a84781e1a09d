"""The folders that jobs run in: taking their files, and removing those that no job needs."""
