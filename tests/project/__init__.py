"""What the project says of itself: its manual, its public names and its versions."""
