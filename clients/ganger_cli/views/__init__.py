"""What the services answer, as tables and as JSON."""
