"""View arithmetic."""
