"""The tasks' log directories, their journals, and their retention."""
