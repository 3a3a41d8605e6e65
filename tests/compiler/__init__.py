"""From a graph to a plan: rewriting, fusion, and the ways to look at both."""
