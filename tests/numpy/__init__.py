"""`rgtensor.numpy`."""
