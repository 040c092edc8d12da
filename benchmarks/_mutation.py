"""One-token mutants of a C++ kernel. It goes by how ttnn's sources are formatted, and parses nothing.

    operator    a + b  to  a - b;   a == b  to  a != b;   i++  to  i--
    bound       i < n  to  i <= n
    constant    2  to  3;   true  to  false
    variable    a name, for the one of the same type that was declared just before it

Comments, strings, directives, assertions and prints are left alone. So is the number of an argument, since to change
that is to swap two variables, which the last kind does.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

KINDS = ("operator", "bound", "constant", "variable")

_OPERATORS = {"+": "-", "-": "+", "*": "+", "/": "*", "%": "/", "==": "!=", "!=": "==", "&&": "||", "||": "&&"}
_OPERATORS |= {"+=": "-=", "-=": "+=", "++": "--", "--": "++"}
_BOUNDS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_FLAGS = {"true": "false", "false": "true"}

_NOT_CODE = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | "(?:\\.|[^"\\])*" | ^[ ]*\#(?:\\\n|[^\n])*
    | \b(?:static_assert|ASSERT|DPRINT|DEVICE_PRINT|WAYPOINT|using)\b[^;]*;
    | \bget_(?:compile_time_|common_)?arg_\w+(?:<\w+>)?\([^()]*\)""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
# A binary operator has a space on each side, which a template's brackets and a pointer's star have not.
_OPERATOR = re.compile(r"(?<=\s)(?:[-+*/%<>]|[-+=!<>]=|&&|\|\|)(?=\s)|\+\+|--")
_CONSTANT = re.compile(r"(?<![\w.])(?:\d+(?![\w.])|(?:true|false)\b)")
_DECLARATION = re.compile(r"\b(u?int\d+_t|size_t|int|bool) (\w+) =")


class Mutation(NamedTuple):
    """One token's replacement. `start` is its offset in the file."""

    kind: str
    start: int
    before: str
    after: str

    def applied(self, source: str) -> str:
        return source[: self.start] + self.after + source[self.start + len(self.before) :]

    def line_in(self, source: str) -> int:
        return source.count("\n", 0, self.start) + 1


def mutations(source: str) -> list[Mutation]:
    """Returns every mutation of a source file, in a fixed order."""
    code = _NOT_CODE.sub(lambda match: " " * len(match[0]), source)
    return [*_of_operators(code), *_of_constants(code), *_of_variables(code)]


def _of_operators(code: str) -> Iterator[Mutation]:
    for match in _OPERATOR.finditer(code):
        if match[0] in _BOUNDS:
            yield Mutation("bound", match.start(), match[0], _BOUNDS[match[0]])
        else:
            yield Mutation("operator", match.start(), match[0], _OPERATORS[match[0]])


def _of_constants(code: str) -> Iterator[Mutation]:
    for match in _CONSTANT.finditer(code):
        other = _FLAGS.get(match[0]) or str(int(match[0]) + 1)
        yield Mutation("constant", match.start(), match[0], other)


def _of_variables(code: str) -> Iterator[Mutation]:
    last_of_type: dict[str, str] = {}
    for declaration in _DECLARATION.finditer(code):
        type_name, name = declaration.groups()
        neighbour = last_of_type.get(type_name, name)
        last_of_type[type_name] = name
        if neighbour == name:
            continue
        for use in re.compile(rf"(?<![\w.>]){name}\b").finditer(code, declaration.end()):
            if code[: use.start()].endswith(f"{type_name} "):
                break  # another variable has the name from here on
            yield Mutation("variable", use.start(), name, neighbour)
