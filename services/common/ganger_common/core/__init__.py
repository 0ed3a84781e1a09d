"""What every pure core is built from. Start at `interface`."""
