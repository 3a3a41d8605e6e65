"""`rgtensor.onnx`."""
