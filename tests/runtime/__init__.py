"""Memory, threads and long runs."""
