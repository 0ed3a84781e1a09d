"""Changes that need the scheduler's consent: reruns and updates."""
