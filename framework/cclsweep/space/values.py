"""This module defines the stable form of a value, and the vector id that is made from it.

Ids never change, so neither may the output of `encode` or `id_part` for any value that they accept today.
"""

import dataclasses
import enum
import json
import re
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import PurePath
from typing import Any

from cclsweep.errors import SweepError

Values = dict[str, Any]

_MAX_DEPTH = 32
_ADDRESS = re.compile(r"\bat 0x[0-9a-fA-F]+|\b0x[0-9a-fA-F]{10,}")
_dumps = json.JSONEncoder(separators=(",", ":")).encode


def encode(value: object) -> str:
    """Returns a value as JSON that keeps types apart: (1,) from [1], and "1" from 1, 1.0 and True."""
    return _dumps(_tagged(value, 0))


def _tagged(value: Any, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise SweepError(f"a value is nested more than {_MAX_DEPTH} deep, or holds itself")
    if type(value) is int or type(value) is str:  # most are, and the tests below are slow
        return value
    if isinstance(value, enum.Enum):
        return {"object": f"{type(value).__name__}.{value.name}"}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)):
        items = [_tagged(item, depth + 1) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        pairs = ([_tagged(key, depth + 1), _tagged(item, depth + 1)] for key, item in value.items())
        return {"dict": sorted(pairs, key=_dumps)}
    if isinstance(value, (set, frozenset)):
        return {"set": sorted((_tagged(item, depth + 1) for item in value), key=_dumps)}
    return {"object": _object_name(value, depth)}


def _object_name(value: Any, depth: int) -> str:
    kind = type(value).__name__
    if isinstance(getattr(value, "python_fully_qualified_name", None), str):  # a ttnn op
        return str(value.python_fully_qualified_name)
    if hasattr(value, "__qualname__"):
        name = str(value.__qualname__)
        if "<" not in name:
            return name
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return kind + _dumps({name: _tagged(item, depth + 1) for name, item in fields.items()})
    elif isinstance(value, PurePath):
        return f"Path({str(value)!r})"
    elif hasattr(value, "tolist"):  # the repr of an array leaves out its middle
        return f"{kind}({_dumps(_tagged(value.tolist(), depth + 1))})"
    elif not _ADDRESS.search(repr(value)):
        return repr(value)
    raise SweepError(
        f"a value of type {kind} has no stable form, so its vectors would get new ids in every process. "
        "Use plain data, an enum, a named function, or an object whose __repr__ shows its contents"
    )


def decode(text: str) -> Any:
    """Returns the value that was encoded. An object comes back as its name: only its module can supply the real one."""
    return _untagged(json.loads(text))


def _untagged(node: Any) -> Any:
    if isinstance(node, list):
        return [_untagged(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    if tag == "object":
        return body
    if tag == "dict":
        return {_untagged(key): _untagged(item) for key, item in body}
    items = map(_untagged, body)
    return tuple(items) if tag == "tuple" else frozenset(items)


def holds_object(text: str) -> bool:
    return '{"object":' in text


def plain(value: Any) -> Any:
    """Returns a decoded value as strict JSON data, for results and reports."""
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(map(plain, value), key=_dumps)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, float) and value - value != 0:  # NaN or an infinity
        return str(value)
    return value


def show(value: Any) -> str:
    """Returns a decoded value as a user would type it: 1,1,32,64 for a shape."""
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (list, tuple)) and value and all(type(item) is int for item in value):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, (int, float)) else _dumps(plain(value))


def show_all(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={show(value)}" for name, value in values.items())


def id_part(name: str, text: str, defaults: Mapping[str, Any]) -> bytes:
    """Returns one value's share of an id. A default has none, so that spelling it out changes no id."""
    return b"" if name in defaults and text == encode(defaults[name]) else f"{_dumps(name)}:{text}\n".encode()


def vector_id(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Returns a vector's id, which is a hash of its values' parts in the order of their names."""
    parts = (id_part(name, encode(values[name]), defaults) for name in sorted(values))
    return blake2b(b"".join(parts), digest_size=8).hexdigest()


def id_to_text(number: int) -> str:
    return number.to_bytes(8, "big", signed=True).hex()


def id_to_number(text: str) -> int:
    return int.from_bytes(bytes.fromhex(text), "big", signed=True)


def id_prefix(text: str) -> str:
    prefix = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{4,16}", prefix):
        raise SweepError(f"{text!r} is not a vector id. Give 4 to 16 hex digits, as `sweep results` prints them.")
    return prefix


def fingerprint(data: object) -> str:
    """Returns a short hash of JSON data, for telling whether something has changed."""
    return blake2b(json.dumps(data, sort_keys=True).encode(), digest_size=8).hexdigest()
