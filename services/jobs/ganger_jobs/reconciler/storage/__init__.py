"""Which jobs there are, in memory and as rows."""
