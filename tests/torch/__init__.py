"""`rgtensor.torch`."""
