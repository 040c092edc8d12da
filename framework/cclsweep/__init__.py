"""cclsweep runs declarative sweeps of Tenstorrent's collective ops.

`__init__.pyi` lists the whole public API. Each name is imported on its first use, because `sweep --help` passes through
this file and must not pay for numpy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
