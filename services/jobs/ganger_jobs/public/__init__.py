"""All that the `ganger` command may use of this package, in modules that load separately."""
