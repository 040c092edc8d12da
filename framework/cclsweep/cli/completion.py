"""Shell completion, for the values that click cannot know: ops, fields and their values, modules, suites and machines.

It must be as quick as `--help`, and loading the ops takes several times as long. So the names come from elsewhere:

- What is shipped is listed in names.json, beside this file. `make references` writes it, and a test keeps it current.
- A project that has a sweepconf.py, or a package of ops, is loaded once. Its names are then kept in the cache folder,
  until one of those changes.
- The project's own suites are looked for in the text of its modules, and in its vector store.

A function here must never fail, since its traceback would land in the line that is being typed.
"""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TypedDict, cast

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class

from cclsweep.statuses import ALL, TARGET_NAMES

VARIABLE = "_SWEEP_COMPLETE"
SHIPPED_NAMES = Path(__file__).with_name("names.json")
_SUITE_NAME = re.compile(r"""\b(?:Suite|shipped)\(\s*["']([\w.-]+)["']""")


class Names(TypedDict):
    """All that a registry has a name for."""

    # The fields of each op. ttnn's names for it are keys too.
    ops: dict[str, list[str]]
    # The apis of each op, under the same keys.
    apis: dict[str, list[str]]
    # The values of each field, where they can be listed.
    values: dict[str, list[str]]
    machines: list[str]
    # The suites of each shipped module.
    suites: dict[str, list[str]]


@add_completion_class
class _Bash(BashComplete):
    """click's completion for bash, mended for the equals sign, at which bash splits words."""

    source_template = BashComplete.source_template.replace(
        "    return 0\n", "    [[ ${COMPREPLY[0]} == *= ]] && compopt -o nospace\n    return 0\n", 1
    )

    def get_completion_args(self) -> tuple[list[str], str]:
        words, start = super().get_completion_args()
        signs = [place for place in range(1, len(words)) if words[place] == "=" and words[place - 1].startswith("--")]
        return [word for place, word in enumerate(words) if place not in signs], start


def among(*choices: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    return lambda _context, _parameter, start: _starting(start, choices)


targets = among("auto", *TARGET_NAMES)
statuses = among("failing", *ALL)


def files(_context: click.Context, _parameter: click.Parameter, start: str) -> list[CompletionItem]:
    """Leaves it to the shell, which knows the files."""
    return [CompletionItem(start, type="file")]


def ops(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    return _starting(start, _names(context)["ops"])


def machines(context: click.Context, parameter: click.Parameter, start: str) -> list[str] | list[CompletionItem]:
    return _starting(start, _names(context)["machines"]) or files(context, parameter, start)


def modules(context: click.Context, parameter: click.Parameter, start: str) -> list[str] | list[CompletionItem]:
    return _starting(start, _suites_by_module(context)) or files(context, parameter, start)


def suites(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    """Completes a suite of the modules that have been typed, or else of any."""
    by_module = _suites_by_module(context)
    # While an option lacks its value, click leaves the words before it unparsed.
    typed = [word for word in (*(context.params.get("modules") or ()), *context.args) if word in by_module]
    return _starting(start, (suite for module in typed or by_module for suite in by_module[module]))


def case(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """Completes an op, and then a FIELD=VALUE of it."""
    names = _names(context)
    words = [word for word in (context.params.get("op"), *(context.params[str(parameter.name)] or ())) if word]
    if not words:
        return _starting(start, names["ops"])
    op = words[0]
    fields = names["ops"].get(op, list(names["values"]))

    def values_of(field: str) -> list[str]:
        return names["apis"].get(op, []) if field == "api" else names["values"].get(field, [])

    if "=" in start:
        field = start.partition("=")[0]
        return _starting(start, (f"{field}={value}" for value in values_of(field)))
    # bash makes three words of dtype=bf, and replaces only the last. click drops a sign that has nothing after it.
    if words[-1] == "=":
        return _starting(start, values_of(words[-2]))
    # Other shells may have put a space after the sign, which `try` takes.
    if words[-1].endswith("="):
        return _starting(start, values_of(words[-1].removesuffix("=")))
    if words[-1] in fields and words[-2:-1] != ["="] and len(words) > 1:
        return _starting(start, values_of(words[-1]))
    given = {word.partition("=")[0] for word in words[1:]}
    return _starting(start, (f"{field}=" for field in fields if field not in given))


def _starting(start: str, choices: Iterable[str]) -> list[str]:
    return sorted({choice for choice in choices if choice.startswith(start)})


def _root(context: click.Context) -> Path:
    return Path(context.find_root().params.get("root") or ".").absolute()


def _shipped_names() -> Names:
    names: Names = json.loads(SHIPPED_NAMES.read_bytes())
    return names


def _names(context: click.Context) -> Names:
    root = _root(context)
    with suppress(Exception):  # The next command will say what is wrong with the project.
        if (root / "sweepconf.py").exists() or _has_a_package_of_ops():
            return _project_names(root)
    return _shipped_names()


def _has_a_package_of_ops() -> bool:
    # importlib.metadata would take half as long again as all the rest.
    listings = (file for folder in sys.path for file in Path(folder).glob("*.dist-info/entry_points.txt"))
    return any(b"[cclsweep]" in file.read_bytes() for file in listings)


def _project_names(root: Path) -> Names:
    import platformdirs

    # A folder of packages is modified whenever one is installed or removed.
    sources = [
        SHIPPED_NAMES,
        *sorted(root.glob("*.py")),
        *(Path(folder) for folder in sys.path if "-packages" in folder),
    ]
    stamp = [[str(source), source.stat().st_mtime_ns] for source in sources if source.exists()]
    kept = platformdirs.user_cache_path("cclsweep") / "names" / hashlib.sha256(bytes(root)).hexdigest()[:16]
    with suppress(OSError, ValueError):
        kept_stamp, kept_names = json.loads(kept.read_bytes())
        if kept_stamp == stamp:
            return cast(Names, kept_names)

    from cclsweep.cli.names import names_in

    with redirect_stdout(None), redirect_stderr(None):
        names = names_in(root)
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps([stamp, names]))
    return names


def _suites_by_module(context: click.Context) -> dict[str, list[str]]:
    from cclsweep.store.suite_names import stored_suite_names

    root = _root(context)
    by_module = _shipped_names()["suites"]
    with suppress(OSError):
        for file in (root / "sweeps").rglob("[!_.]*.py"):
            module = ".".join(file.relative_to(root / "sweeps").with_suffix("").parts)
            by_module.setdefault(module, []).extend(_SUITE_NAME.findall(file.read_text(errors="replace")))
    for module, suite in stored_suite_names(root):
        by_module.setdefault(module, []).append(suite)
    return by_module
