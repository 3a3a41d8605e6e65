"""`python -m rgtensor check`: whether a device gives right answers, and how fast."""
