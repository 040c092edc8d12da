"""Runtime roots made of links, by which ttnn gets a file that its installation lacks, with nothing edited there.

ttnn reads its kernels' sources, its firmware and its compiler from the folder that `TT_METAL_RUNTIME_ROOT` names. A
root of links has the same files as ttnn's own, but for a few replacements.
"""

from collections.abc import Mapping
from pathlib import Path

from cclsweep.space.values import fingerprint
from cclsweep.targets.cache import cache_folder, staged

# By path within the root: a path to link to, or the text of a file.
Entries = Mapping[str, Path | str]


def entries_of(original: Path, replacements: Entries) -> Entries:
    """Returns the replacements, and a link to everything else in the folders that lead to them."""
    folders = {parent for name in replacements for parent in Path(name).parents}
    entries: dict[str, Path | str] = {}
    for folder in folders:
        for entry in (original / folder).glob("*"):
            if folder / entry.name not in folders:
                entries[str(folder / entry.name)] = entry
    return entries | dict(replacements)


def write_root(root: Path, entries: Entries) -> None:
    """Makes a root, which must not exist yet."""
    for name, entry in entries.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(entry, Path):
            path.symlink_to(entry)
        else:
            path.write_text(entry)


def lasting_root(original: Path, replacements: Entries) -> Path:
    """Returns a root in the cache folder.

    Its path stays the same for as long as its entries do. A compiled kernel names its sources by path, and is
    compiled again if they move.
    """
    entries = entries_of(original, replacements)
    root = cache_folder() / "roots" / fingerprint({name: str(entry) for name, entry in sorted(entries.items())})
    if not root.exists():
        with staged(root) as draft:
            write_root(draft, entries)
    return root
