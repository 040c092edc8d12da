"""Each file here defines a collective, with public names alone. Every Op in one is registered by itself."""
