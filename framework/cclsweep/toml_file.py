"""Reading a project's TOML files, as editors save them."""

import codecs
import re
from pathlib import Path

from cclsweep.errors import SweepError

_MOST_BYTES = 2**20


def read_toml(path: Path, *, if_too_large: str) -> dict[str, object]:
    """Returns a file's table, which is empty if there is no file. `if_too_large` is the remedy for that."""
    # A broken link is refused below, or what it held would be dropped unseen.
    if not (path.exists() or path.is_symlink()):
        return {}
    import msgspec.toml  # `sweep --help` imports this file, and has no use for it.

    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise SweepError(f"cannot read {path}: {error.strerror}. Check its permissions.") from None
    if len(data) > _MOST_BYTES:
        raise SweepError(f"{path} is larger than 1 MiB. {if_too_large}")

    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        return msgspec.toml.decode(re.sub("\r\n?", "\n", text), type=dict[str, object])
    except UnicodeDecodeError:
        raise SweepError(f"{path} is not UTF-8 text. Save it as that.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise SweepError(f"{path} is not TOML: {error}. {_remedy(str(error))}.") from None


def _remedy(problem: str) -> str:
    if "Unescaped" in problem:
        return "Put text that has backslashes in single quotes"
    if "Invalid value" in problem:
        return 'Put text in plain quotes, as in name = "text"'
    return "Correct it"
