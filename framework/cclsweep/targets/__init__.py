"""This package is where a case runs: real ttnn (hardware, ttsim, mock) or the emulator."""
