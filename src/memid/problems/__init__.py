"""Standard problems."""
