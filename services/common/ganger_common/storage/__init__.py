"""A component's database."""
