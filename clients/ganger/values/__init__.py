"""What users pass to the SDK, and how what it returns is shown."""
