"""The tensor's operations: their values, gradients, dtypes and errors."""
