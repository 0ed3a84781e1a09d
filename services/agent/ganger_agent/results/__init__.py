"""What tasks leave behind, read for the head: their files, and excerpts of their logs."""
