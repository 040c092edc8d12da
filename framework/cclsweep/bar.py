"""This module has the tqdm bar that every progress display starts from."""

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    """This bar starts no thread, which Python would refuse once the main thread has returned."""

    monitor_interval = 0
