"""Reading the fields of a manifest or of the site file, with their places for messages."""
