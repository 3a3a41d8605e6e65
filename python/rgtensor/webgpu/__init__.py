"""The link to wgpu-py, which is imported only when a GPU is wanted."""
