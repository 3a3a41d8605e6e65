"""Functions that turn a function of tensors into another. They compose with each other in any order."""
