"""Defaults for options. What is typed beats a variable, and a variable beats `sweep.toml` in the root.

    target = "mock"
    machine = "n300"

An option can have a default if its declaration says so. Those are the ones that say how vectors run, and that a typed
value can always override. None narrows a run: a night must not pass on fewer vectors than its command asks for.

click takes these as its `default_map`. `Project` and the pytest plugin fill them in with `with_defaults`.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cclsweep.errors import SweepError, unknown
from cclsweep.options import Default, Option, options_for
from cclsweep.toml_file import read_toml

FILE = "sweep.toml"
OPTIONS = {declared.keyword: declared for declared in options_for("run") if declared.takes_default}


def defaults_in(root: Path) -> dict[str, Default]:
    """Returns the defaults that hold in a root, by keyword. A mistake is refused with its source and its key."""
    found = {}
    for key, value in read_toml(root / FILE, if_too_large="It holds only a few options.").items():
        declared = _option_named(key)
        if declared.keyword in found:
            raise SweepError(f"{FILE}: {declared.keyword} is given twice. Keep one.")
        found[declared.keyword] = _checked(declared, _from_root(declared, value, root), FILE)
    for keyword, declared in OPTIONS.items():
        if declared.variable and (value := os.environ.get(declared.variable)):
            found[keyword] = _checked(declared, value, declared.variable)
    return found


def with_defaults(root: Path, given: Mapping[str, object], keywords: list[str]) -> dict[str, object]:
    """Returns some options, with the root's default for each of `keywords` that is missing, None or blank."""
    filled = dict(given)
    for keyword, default in defaults_in(root).items():
        if keyword in keywords and filled.get(keyword) in (None, ""):
            filled[keyword] = default
    return filled


def default_tag(root: Path) -> str | None:
    """Returns the default tag, even beside a mistake in another default. A run that is refused must join its night."""
    if tag := os.environ.get(str(OPTIONS["tag"].variable)):
        return tag
    with suppress(SweepError):
        return str(read_toml(root / FILE, if_too_large="").get("tag", "")) or None
    return None


def _option_named(key: str) -> Option:
    keyword = key.lstrip("-").replace("-", "_")
    if keyword in OPTIONS:
        return OPTIONS[keyword]
    if any(declared.keyword == keyword for declared in options_for("run")):
        raise SweepError(
            f"{FILE}: '{key}' can have no default, so give it on the command line. These can: {', '.join(OPTIONS)}."
        )
    raise SweepError(f"{FILE}: {unknown('key', key, OPTIONS)}")


def _from_root(declared: Option, value: object, root: Path) -> object:
    """Returns a value, with a relative path made to start from the root and not from the working directory."""
    may_be_path = declared.metavar == "NAME|FILE" and isinstance(value, str)
    if may_be_path and str(value).endswith((".yaml", ".yml")) and not str(value).startswith("~"):
        return str(root / str(value))
    return value


def _checked(declared: Option, value: object, source: str) -> Default:
    is_name = declared.metavar in ("NAME", "NAME|FILE", "CMD")
    if is_name and not (isinstance(value, str) and value):
        raise SweepError(f'{source}: {declared.keyword} must be text in quotes, as in {declared.keyword} = "name".')
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        raise SweepError(f"{source}: {declared.keyword} must be a number, and {value!r:.60} is not.")
    if declared.metavar == "N" and str(value).isdecimal():
        value = int(value)
    try:
        declared.read(declared.keyword, value)
    except SweepError as error:
        raise SweepError(f"{source}: {error}") from None
    return Default(value if declared.metavar == "N" and isinstance(value, int) else str(value), source)
