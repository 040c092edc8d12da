"""Writes the manual's reference pages, and the names that the shell completes, from their definitions.

`make references` runs it. Each page has a template in templates/, which holds its prose. A test fails while a file is
not as this would write it.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import jinja2

from cclsweep import Project
from cclsweep.cases.registry import built_in
from cclsweep.cli.completion import SHIPPED_NAMES
from cclsweep.cli.main import COMMANDS_BY_TASK
from cclsweep.cli.names import names_in
from cclsweep.defaults import OPTIONS
from cclsweep.loading.declarations import native_suites
from cclsweep.loading.modules import loading, shipped_folder
from cclsweep.render import discovery
from cclsweep.render.rows import COLUMNS

DOCS = Path(__file__).parent
HEADING = "<!-- `make references` writes this page. Edit templates/{}, or the definitions in the source. -->\n\n"


def shipped_suites() -> dict[str, list[str]]:
    suites = {}
    for path in sorted(shipped_folder().glob("[a-z]*.py")):
        with loading(path) as module:
            suites[path.stem] = list(native_suites(module))
    return suites


def described(command: click.Command) -> dict[str, object]:
    """Returns a command's usage, the paragraphs of its help, its examples and its options."""
    context = click.Context(command, info_name=command.name)
    prose, _, examples = (command.help or "").partition("\b")
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    options = [option for option in command.params if isinstance(option, click.Option)]
    return {
        "name": command.name,
        "usage": " ".join([str(command.name), *arguments]),
        "paragraphs": [" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", prose.strip())],
        "examples": re.findall(r"(?m)^\s+(sweep .*)", examples),
        "options": [(option.get_help_record(context)[0], option.help) for option in options],
    }


def files() -> Iterator[tuple[Path, str]]:
    """Yields each generated file, with what it should hold."""
    suites = shipped_suites()
    with tempfile.TemporaryDirectory() as empty:
        project = Project(empty)
        names = names_in(Path(empty)) | {"suites": suites}
        facts = {
            "ops": project.ops(),
            "fields": project.fields(),
            "suites": suites,
            "findings": [(rule.note(), rule.account) for rule in built_in().findings.values()],
            "tasks": {task: list(map(described, commands)) for task, commands in COMMANDS_BY_TASK.items()},
            "defaults": OPTIONS.values(),
            "columns": [column.key for column in COLUMNS],
            "discovery": discovery,
        }
    yield SHIPPED_NAMES, _one_list_a_line(names)

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(DOCS / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["cell"] = lambda text: text.replace("|", r"\|")
    templates.filters["code"] = lambda names: ", ".join(f"`{name}`" for name in names)
    for name in templates.list_templates():
        yield DOCS / name.removesuffix(".jinja"), HEADING.format(name) + templates.get_template(name).render(facts)


def _one_list_a_line(names: dict[str, object]) -> str:
    text = json.dumps(names, indent=1)
    return re.sub(r"\[[^\]]*\]", lambda listed: json.dumps(json.loads(listed[0])), text) + "\n"


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text)
