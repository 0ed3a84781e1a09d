"""What `Engine.advance` does. Start at `cycle`."""
