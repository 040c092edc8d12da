"""This module sets Hypothesis up as a library and not as a test runner."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, Verbosity, configuration, settings
from hypothesis.internal.conjecture import providers


def _no_constants() -> AbstractContextManager[object]:
    """Stops Hypothesis from drawing on the numbers in loaded source files, which it has no setting for.

    Reading them takes seconds, and would make a seed draw other cases after any edit.
    """
    return patch.object(providers, "_get_local_constants", lambda: providers._local_constants, create=True)


@contextmanager
def quietly(examples: int, *phases: Phase) -> Iterator[settings]:
    """Gives settings for Hypothesis, with its caches in a scratch folder.

    Every setting is spelled out, since under CI its defaults fix the seed.
    """
    with tempfile.TemporaryDirectory(prefix="cclsweep-") as home, _no_constants():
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
