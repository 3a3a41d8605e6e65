"""Language models' files, where tinygrad has them."""
