"""Where a unit goes, among room that is free."""
