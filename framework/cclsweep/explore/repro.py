"""Writes a script that repeats one case with ttnn and numpy alone, and is fit for a public issue."""

import ast
import inspect
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from cclsweep.ccl.data import maker
from cclsweep.ccl.derived import case_of, params_of
from cclsweep.ccl.symbol import Symbol
from cclsweep.errors import Exit, SweepError
from cclsweep.execute.collective import seed_of
from cclsweep.explore.single import Subject
from cclsweep.space.values import show_all
from cclsweep.supervise.lock import holding_cards
from cclsweep.targets import ttnn_objects as objects
from cclsweep.targets.catalog import choose_target
from cclsweep.targets.environment import provenance, worker_environment
from cclsweep.targets.settings import Settings

_TEMPLATE = Path(__file__).with_name("repro.py.jinja")


def script_for(subject: Subject, settings: Settings) -> str:
    """No host name, path or log goes in: the failure is described by its signature."""
    case = case_of(subject.values, settings.machine)
    if case.api not in case.collective.calls:
        raise SweepError(f"ttnn has no {case.api} call for {case.collective.name}, so there is nothing to reproduce.")
    ttnn, mesh, origin = Symbol("ttnn"), Symbol("mesh"), subject.run or provenance(settings)
    make = maker(case, seed_of(subject.vector_id))
    arguments = [f"{name}={value!r}" for name, value in case.reference_arguments().items()]
    jinja = Environment(trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined, keep_trailing_newline=True)
    return jinja.from_string(_TEMPLATE.read_text()).render(
        case=case,
        header=_comment(subject, settings, origin.versions, origin.environment),
        functions=[_source(make.func), _source(case.collective.reference)],
        make=f"{make.func.__name__}({', '.join(map(repr, make.args))}, turn, device)",
        reference=f"{case.collective.reference.__name__}({', '.join(['members', 'position', *arguments])})",
        set_fabric=objects.set_fabric(ttnn, case.placement),
        parent=objects.open_parent(ttnn, case.placement, case.trace),
        block=objects.cut_block(ttnn, Symbol("parent"), case.placement),
        unfold=objects.unfold(ttnn, mesh, case.placement),
        in_memory=objects.memory_config(ttnn, case.source.memory),
        out_memory=objects.memory_config(ttnn, case.result.memory),
        semaphore=objects.semaphore(ttnn, mesh),
        semaphores=objects.semaphores_needed(case),
        on_host=objects.host_tensor(ttnn, mesh, case.source, Symbol("np.concatenate(inputs)")),
        as_numpy=objects.as_numpy(ttnn, Symbol("shards[number][device].cpu()"), case.result.dtype),
        kind=objects.dtype_and_layout(ttnn, case.result),
        call=case.call_source(),
        call_reusing=case.call_source(reusing=case.reuse_buffers),
    )


def run_script(script: str, settings: Settings) -> Exit:
    choose_target(settings.target.name)
    with holding_cards(settings), tempfile.TemporaryDirectory(prefix="cclsweep-") as scratch:
        path = Path(scratch, "repro.py")
        path.write_text(script)
        code = subprocess.run([sys.executable, path], env=worker_environment(settings, Path(scratch))).returncode
    return Exit.FAILED if code else Exit.OK


def _comment(subject: Subject, settings: Settings, versions: dict[str, str], environment: dict[str, str]) -> str:
    result = subject.result
    paragraphs = [
        f"Case: {show_all(params_of(subject.values, settings.machine))}",
        f"Seen on {result.target} ({settings.machine.title}): {result.signature or result.status}" if result else "",
        "Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items()),
        f"Environment: {show_all(environment) or 'defaults'}",
    ]
    lines = (textwrap.wrap(text, 116, subsequent_indent="  ", break_on_hyphens=False) for text in paragraphs)
    return "\n".join(f"# {line}" for wrapped in lines for line in wrapped)


def _source(function: Callable[..., Any]) -> str:
    """Without annotations, which name our types."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return ast.unparse(tree)
