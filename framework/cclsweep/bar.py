"""The progress bar of generation and of runs."""

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    """A tqdm bar without the monitor thread, which Python would refuse to start once the main thread has returned."""

    monitor_interval = 0
