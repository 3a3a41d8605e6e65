"""jit, differentiation, batching and control flow."""
