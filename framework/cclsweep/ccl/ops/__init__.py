"""Each file here defines a collective or two, with public names alone. Every Op in one is registered by itself."""
