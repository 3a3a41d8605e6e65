"""Every public operation, by dtype, over edge inputs, against PyTorch and NumPy in float64."""
