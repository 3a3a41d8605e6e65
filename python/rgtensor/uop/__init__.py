"""The graph: its nodes, and patterns over them."""
