"""Text and files for people and for other tools."""
