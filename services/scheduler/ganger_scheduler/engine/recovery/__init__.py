"""What is stored of the engine, and how a restart takes it back."""
