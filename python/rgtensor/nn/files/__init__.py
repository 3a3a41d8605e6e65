"""Files of tensors, with a module for each format."""
