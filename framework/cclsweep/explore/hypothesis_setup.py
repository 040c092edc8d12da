"""Hypothesis, set up as a library and not as a test runner."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from hypothesis import HealthCheck, Phase, Verbosity, configuration, settings


@contextmanager
def quietly(examples: int, *phases: Phase) -> Iterator[settings]:
    """Gives settings for Hypothesis, with its caches in a scratch folder.

    Every setting is spelled out, since under CI its defaults fix the seed.
    """
    with tempfile.TemporaryDirectory(prefix="cclsweep-") as home:
        configuration.set_hypothesis_home_dir(home)
        try:
            yield settings(
                max_examples=examples,
                phases=phases,
                database=None,
                deadline=None,
                derandomize=False,
                verbosity=Verbosity.quiet,
                suppress_health_check=list(HealthCheck),
            )
        finally:
            configuration.set_hypothesis_home_dir(None)
