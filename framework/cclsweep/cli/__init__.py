"""The `sweep` command. Commands import the library when they run, so that `--help` starts fast."""
