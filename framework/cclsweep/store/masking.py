"""What is taken out of text before it is stored. Every report is made from the store, and CI publishes those.

- The value of a variable that is named like a secret, such as `MY_TOKEN`, becomes `***`. So does a password in a URL.
- A path under the project's root becomes relative. Of any other absolute path only the end is kept, unless it is the
  system's, such as /dev/tenstorrent/0.
"""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, cast

Plain = TypeVar("Plain")
HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|COOKIE|WEBHOOK)(?:_|\d*$)"
    r"|(?:^|_)KEY(?:_|\d*$)|PASS$|(?:^|_)(?:PAT|AUTH)$|_PWD?$",
    re.IGNORECASE,
)
# To hide a shorter value, such as 1 or true, would spoil every message and protect nothing.
_SHORTEST_SECRET = 5
# No message or log is cut to less than this.
_SHORTEST_CUT_TEXT = 50
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^\s/@]{1,500}(?=@)")
_ABSOLUTE_PATH = re.compile(r"(?<![\w.:/~*)<-])/(?!(?:dev|proc|sys|etc)/)(?:[\w.+@~-]+/){2,}[\w.+@~-]+")


class Mask:
    """Called with text, it returns that text as it may be stored."""

    def __init__(self, root: Path | None = None) -> None:
        self._secrets = _secrets_in_environment()
        # Names and values recur in every result.
        self._short = lru_cache(maxsize=4096)(self)
        folders = {"~": Path.home()}
        if root:
            folders = {".": root} | folders
        # By name, since these may hold spaces, which end any other path.
        self._folders = [
            (re.compile(rf"(?<![\w.]){re.escape(str(spelling))}(?![\w.-])"), short)
            for short, folder in folders.items()
            for spelling in dict.fromkeys((folder.absolute(), folder.resolve()))
            if spelling != spelling.parent
        ]

    def __call__(self, text: str) -> str:
        text = self.without_secrets(text)
        if "/" not in text:
            return text
        for pattern, short in self._folders:
            text = pattern.sub(short, text)
        return _ABSOLUTE_PATH.sub(_end_of, text)

    def within(self, value: Plain) -> Plain:
        """Returns plain data with all its text masked, keys too."""
        if isinstance(value, str):
            return cast(Plain, self._short(value))
        if isinstance(value, dict):
            return cast(Plain, {self.within(key): self.within(item) for key, item in value.items()})
        if isinstance(value, list):
            return cast(Plain, [self.within(item) for item in value])
        return value

    def without_secrets(self, text: str) -> str:
        text = hiding(self._secrets, text)
        for secret in self._secrets:
            text = _without_cut_ends(secret, text)
        return _PASSWORD_IN_URL.sub(HIDDEN, text) if "://" in text else text


def hiding(secrets: Iterable[str], text: str) -> str:
    """Returns text without some secrets. The longest go first, since one may hold another."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def _without_cut_ends(secret: str, text: str) -> str:
    """Returns text without the parts of a secret that are left where a long text was cut: at its ends, or at "..."."""
    if len(text) < _SHORTEST_CUT_TEXT:
        return text
    head = secret[:_SHORTEST_SECRET]
    tail = secret[-_SHORTEST_SECRET:]
    for size in range(len(secret) - 1, _SHORTEST_SECRET - 1, -1):
        if head in text:
            text = re.sub(rf"{re.escape(secret[:size])}(?=\s*(?:\.\.\.|\Z))", HIDDEN, text)
        if tail in text:
            text = re.sub(rf"(\A|\.\.\.\s*){re.escape(secret[-size:])}", rf"\1{HIDDEN}", text)
    return text


def _secrets_in_environment() -> set[str]:
    secrets = set()
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name):
            # Each line alone too, and the value as repr() or an assertion would show it.
            spellings = {value.strip(), *value.split("\n"), repr(value)[1:-1]}
            secrets |= {text for text in spellings if len(text) >= _SHORTEST_SECRET and text.lower() != "false"}
    return secrets


def _end_of(path: re.Match[str]) -> str:
    parts = path[0].split("/")[1:]
    # In a short path, such as /home/me/x.py, the folder may be a user's name.
    kept = parts[-2:] if len(parts) > 3 else parts[-1:]
    return "/".join(["...", *kept])
