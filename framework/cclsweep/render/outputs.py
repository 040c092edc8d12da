"""The tensors that a call returned, in words.

Some ops return one tensor for each device, all alike. So neighbours that read the same are counted, and not repeated.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from cclsweep.space.values import show
from cclsweep.store.records import Output


def lines(outputs: Sequence[Output]) -> list[str]:
    """Returns a line for each output, with its shape, its format and its memory config."""
    texts = [f"{show(each['shape'])} {each['dtype']} {each['layout']}, in {each['memory']}" for each in outputs]
    return list(_counted(texts))


def shapes(outputs: Sequence[Output]) -> str:
    """Returns only their shapes, on one line."""
    return " and ".join(_counted(show(each["shape"]) for each in outputs))


def _counted(texts: Iterable[str]) -> Iterator[str]:
    for text, alike in groupby(texts):
        number = len(list(alike))
        yield text if number == 1 else f"{number} of {text}"
