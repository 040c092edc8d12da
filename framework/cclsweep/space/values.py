"""The stable form of a value, and the vector id that is made from it.

The stable form is JSON that keeps Python's types apart. What JSON lacks is wrapped in an object with one tag:

    None, True, 1, 1.0, "1", [1]    as in JSON
    (1, 2)                          {"tuple":[1,2]}
    {"a": 1}                        {"dict":[["a",1]]}           with its pairs sorted
    {2, 1}                          {"set":[1,2]}                sorted
    anything else                   {"object":"Layout.TILE"}     by a name that is the same in every process

A vector's id is the 8-byte BLAKE2b hash of one line for each of its values, `"name":stable form`, in the order of the
names. A value that is its field's default has no line. People see an id as 16 hex digits, and SQLite holds it as a
signed number.

Results are tied to vectors by id, across releases. So the output of `encode` and `id_part` can never change, for any
value that they accept today.
"""

import dataclasses
import enum
import json
import math
import re
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import PurePath
from typing import Any, TypeAlias

from cclsweep.errors import SweepError

# Whatever a suite lists on an axis, which may be one of ttnn's objects.
Value: TypeAlias = Any
# A vector's values, by the names of their axes.
Values = dict[str, Value]

ID_BYTES = 8
_MAX_DEPTH = 32
_ADDRESS = re.compile(r"\bat 0x[0-9a-fA-F]+|\b0x[0-9a-fA-F]{10,}")
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


def encode(value: object) -> str:
    """Returns a value's stable form. A value that has none, such as a lambda, is a SweepError.

    >>> encode([1, "1", (1.0, True)])
    '[1,"1",{"tuple":[1.0,true]}]'
    """
    return _compact_json(_tagged(value, 0))


def _tagged(value: object, depth: int) -> object:
    if depth > _MAX_DEPTH:
        raise SweepError(f"a value is nested more than {_MAX_DEPTH} deep, or holds itself")
    if type(value) is int or type(value) is str:  # Most values are, and the tests below are slow.
        return value
    if isinstance(value, enum.Enum):
        return {"object": f"{type(value).__name__}.{value.name}"}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)):
        items = [_tagged(item, depth + 1) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        pairs = [[_tagged(key, depth + 1), _tagged(item, depth + 1)] for key, item in value.items()]
        return {"dict": sorted(pairs, key=_compact_json)}
    if isinstance(value, (set, frozenset)):
        members = [_tagged(member, depth + 1) for member in value]
        return {"set": sorted(members, key=_compact_json)}
    return {"object": _object_name(value, depth)}


def _object_name(value: Value, depth: int) -> str:
    kind = type(value).__name__
    if isinstance(getattr(value, "python_fully_qualified_name", None), str):  # A ttnn op.
        return str(value.python_fully_qualified_name)
    if hasattr(value, "__qualname__"):
        name = str(value.__qualname__)
        if "<" not in name:  # Many functions are named <lambda>, or f.<locals>.g.
            return name
    elif dataclasses.is_dataclass(value):
        fields = {field.name: _tagged(getattr(value, field.name), depth + 1) for field in dataclasses.fields(value)}
        return kind + _compact_json(fields)
    elif isinstance(value, PurePath):
        return f"Path({str(value)!r})"
    elif hasattr(value, "tolist"):  # The repr of an array leaves out its middle.
        elements = _compact_json(_tagged(value.tolist(), depth + 1))
        return f"{kind}({elements})"
    elif not _ADDRESS.search(repr(value)):
        return repr(value)
    raise SweepError(
        f"a value of type {kind} has no stable form, so its vectors would get new ids in every process. "
        "Use plain data, an enum, a named function, or an object whose __repr__ shows its contents"
    )


def decode(text: str) -> Value:
    """Returns the value that was encoded. An object comes back as its name: only its module can supply the real one."""
    return _untagged(json.loads(text))


def _untagged(node: object) -> object:
    if isinstance(node, list):
        return [_untagged(item) for item in node]
    if not isinstance(node, dict):
        return node
    [(tag, body)] = node.items()
    if tag == "object":
        return body
    if tag == "dict":
        return {_untagged(key): _untagged(item) for key, item in body}
    if tag == "tuple":
        return tuple(map(_untagged, body))
    return frozenset(map(_untagged, body))


def holds_object(text: str) -> bool:
    """Returns whether a stable form has an object in it, which `decode` cannot bring back."""
    return '{"object":' in text


def vector_id(values: Mapping[str, object], defaults: Mapping[str, object]) -> str:
    """Returns one vector's id. space/hashing.py gives the same ids for many vectors at once."""
    parts = [id_part(name, encode(values[name]), defaults) for name in sorted(values)]
    return blake2b(b"".join(parts), digest_size=ID_BYTES).hexdigest()


def id_part(name: str, text: str, defaults: Mapping[str, object]) -> bytes:
    """Returns a value's line in an id, from its stable form. A default has none, so spelling it out changes no id."""
    if name in defaults and text == encode(defaults[name]):
        return b""
    return f"{_compact_json(name)}:{text}\n".encode()


def id_to_text(number: int) -> str:
    """Returns an id as people see it."""
    return number.to_bytes(ID_BYTES, "big", signed=True).hex()


def id_to_number(text: str) -> int:
    """Returns an id as SQLite holds it."""
    return int.from_bytes(bytes.fromhex(text), "big", signed=True)


def id_prefix(text: str) -> str:
    """Returns the start of an id that a user typed, in lower case, or refuses it."""
    prefix = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{4,16}", prefix):
        raise SweepError(f"{text!r} is not a vector id. Give 4 to 16 hex digits, as `sweep results` prints them.")
    return prefix


def fingerprint(data: object) -> str:
    """Returns a short hash of JSON data, for telling whether something has changed."""
    return blake2b(json.dumps(data, sort_keys=True).encode(), digest_size=8).hexdigest()


def plain(value: object) -> Value:
    """Returns a decoded value as strict JSON data, for results and reports."""
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(map(plain, value), key=_compact_json)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def show(value: object) -> str:
    """Returns a decoded value as a user would type it.

    >>> show((1, 1, 32, 64)), show(None), show("tile")
    ('1,1,32,64', 'none', 'tile')
    """
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (int, float)):
        return str(value)
    if isinstance(value, (list, tuple)) and value and all(type(item) is int for item in value):
        return ",".join(map(str, value))
    return _compact_json(plain(value))


def show_all(values: Mapping[str, object]) -> str:
    """Returns a vector as a user would type it: "dim=3 shape=32,64"."""
    return " ".join(f"{name}={show(value)}" for name, value in values.items())
