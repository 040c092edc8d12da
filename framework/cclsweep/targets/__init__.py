"""Where a case runs: real ttnn (hardware, ttsim, mock) or the emulator."""
