"""Questions about a solved model."""
