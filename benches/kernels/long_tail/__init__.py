"""Single operations and small blocks from real programs, each written for rgtensor and for eager PyTorch."""

from . import language, science, speech, vision

WORKLOADS = {name: workload for field in (vision, speech, language, science) for name, workload in field.ALL.items()}
