"""What tinygrad's programs need."""
