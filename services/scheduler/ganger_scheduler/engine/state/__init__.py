"""What the engine knows. Nothing here chooses."""
