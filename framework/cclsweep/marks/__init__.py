"""What is known about collective vectors: which are invalid, ttnn's findings, and a team's marks.toml."""
