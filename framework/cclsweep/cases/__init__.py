"""What a collective case is: its fields, tensors and data, and the checker of its outputs."""
