"""Drawing a history. A move is the name of a method of `World`, with its arguments.

Most faults need several moves that fit together, such as a kill, an edit and a resume of one module on one host. So
moves are drawn in short episodes, and a theme says which episodes are likely.

Only the seed decides a history. Hypothesis also draws on the constants in the source that is loaded, so with it an edit
of the product would change what a seed finds.
"""

import random

from night_model.hosts import CLOCKS, MODULES

_EPISODES = 8
# The weight of each episode.
THEMES = {
    "nights": {
        "command": 7,
        "shards": 3,
        "edit": 3,
        "after_a_failure": 3,
        "resume": 2,
        "merge": 3,
        "pin": 1,
        "prune": 1,
    },
    "edits": {"command": 2, "edit_and_repeat": 3, "edit_and_resume": 3, "edit_between_shards": 3, "during_a_run": 3},
    "marks": {"command": 3, "fault_under_a_mark": 4, "edit": 1, "shards": 1, "merge": 1},
    "times": {"command": 5, "slowdown": 3, "shards": 2, "merge": 1, "pin": 0.5, "prune": 0.2},
}
THEMES["all"] = {episode: 1 for weights in THEMES.values() for episode in weights} | {"command": 4}

_STRIKES = ("KILL 0", "KILL 1", "KILL 2", "KILL loading", "TERM loading", "TERM conf", "STOP 1")
# The values that an edit may give to each part of a Source. Many of them mend it.
_EDITS = {
    "failing": [(), (), (0,), (1,), (2, 3), (4,)],
    "bad_data": [(), (), (0,), (3,)],
    "size": [4, 5, 6],
    "skipped": [(), (0,), (3,)],
    "slow": [(), (0,), (2, 3), (0, 1, 2, 3)],
    "mark": ["", "old", "new"],
    "trouble": ["", "", "import missing_package", "raise SystemExit(0)"],
}
_EVERY_HOST = "".join(CLOCKS)


def history(theme, seed):
    """Returns the moves of one history."""
    episodes = _Episodes(theme, seed)
    weights = THEMES[theme]
    moves = []
    for episode in episodes.random.choices(list(weights), list(weights.values()), k=_EPISODES):
        moves += getattr(episodes, episode)()
    return moves


def _move(name, **arguments):
    return name, {key: value for key, value in arguments.items() if value is not None}


class _Episodes:
    """Each public method yields the moves of one episode."""

    def __init__(self, theme, seed):
        self.random = random.Random(f"{theme} {seed}")
        self._nights = 1
        # A baseline needs many nights of one module, where a night's ledger needs many commands under one tag.
        self._has_baselines = theme in ("marks", "times") or (theme == "all" and self._chance(0.5))
        self._is_timed = theme == "times" or (theme == "all" and self._chance(0.5))

    def command(self):
        if self._chance(0.3):
            yield _move("unpause", kill=self._chance(0.5) or None)
        shard = self.random.choice(["1/2", "2/2"]) if self._chance(0.15) else None
        strike = self.random.choice(_STRIKES) if self._chance(0.1 if self._has_baselines else 0.35) else None
        yield _move("run", host=self._host(), **self._asked(), shard=shard, strike=strike)

    def shards(self):
        asked = self._asked()
        first, second = self.random.choice(["ab", "ab", "ba", "aa"])
        yield _move("run", host=first, **asked, shard="1/2")
        yield _move("run", host=second, **asked, shard="2/2")
        yield _move("merge", host=self.random.choice("ac"), others=sorted({first, second}))

    def edit(self):
        hosts = self._host() if self._chance(0.3) else _EVERY_HOST
        yield self._edit(hosts, self._module(), ["failing", "failing", *_EDITS])

    def resume(self):
        yield _move("resume", host=self._host(), strike=self.random.choice(_STRIKES) if self._chance(0.2) else None)

    def after_a_failure(self):
        """Yields a run that fails, something that may hide it, and the mend."""
        host = self._host()
        yield _move("edit", hosts=host, module="m", failing=(2, 3))
        yield _move("run", host=host, **self._asked() | {"module": "m"})
        if self._chance(0.5):
            yield _move("rerun", host=host, module="m")
        else:
            yield _move("run", host=host, **self._asked() | {"module": "n"})
        yield _move("edit", hosts=host, module="m", failing=())

    def merge(self):
        others = self.random.sample(list(CLOCKS), self.random.choice([1, 2]))
        yield _move("merge", host=self.random.choice(list(CLOCKS)), others=others)

    def pin(self):
        yield _move("pin", host=self._host())

    def prune(self):
        yield _move("prune", host=self._host())

    def edit_and_repeat(self):
        host = self._host()
        asked = self._asked()
        yield _move("run", host=host, **asked)
        yield self._edit(host, asked["module"], list(_EDITS))
        yield _move("run", host=host, **asked, strike=self.random.choice(_STRIKES) if self._chance(0.3) else None)

    def edit_and_resume(self):
        host = self._host()
        asked = self._asked()
        yield _move("run", host=host, **asked, strike="KILL 1")
        yield self._edit(host, asked["module"], ["failing", "bad_data", "size", "skipped", "slow"])
        yield _move("resume", host=host)

    def edit_between_shards(self):
        first, second, merge = self.shards()
        yield first
        yield self._edit(_EVERY_HOST, first[1]["module"], ["failing", "bad_data", "slow"])
        yield second
        yield merge

    def during_a_run(self):
        host = self._host()
        asked = self._asked()
        module = asked["module"]
        yield _move("run", host=host, **asked, strike="STOP 1")
        meanwhile = [
            _move("dry_run", host=host, module=module),
            _move("dry_run", host=host, module=module, elsewhere=True),
            self._edit(host, module, ["failing", "bad_data", "size", "skipped"]),
            _move("run", host=host, **self._asked() | {"module": module}),
            _move("resume", host=host),
        ]
        yield from self.random.sample(meanwhile, 2)
        yield _move("unpause")

    def fault_under_a_mark(self):
        mark = self.random.choice(["old", "old", "new"])
        yield _move("edit", hosts=_EVERY_HOST, module="m", mark=mark, failing=self.random.choice([(), (), (1,)]))
        yield from self._before_and_after(failing=self.random.choice([(0,), (1,), (0, 1)]))

    def slowdown(self):
        yield _move("edit", hosts=_EVERY_HOST, module="m", slow=())
        yield from self._before_and_after(slow=self.random.choice(_EDITS["slow"][1:]))

    def _before_and_after(self, **changes):
        """Yields a night, an edit, and the next night. Another command may come before or after the edit."""
        nights = self.random.choice([self.command, self.command, self.shards])
        yield from nights()
        if self._chance(0.3):
            yield _move("run", host="a", **self._asked() | {"budget": 1, "sample": None})
        yield _move("edit", hosts=_EVERY_HOST, module="m", **changes)
        if self._chance(0.3):
            yield _move("run", host="a", **self._asked() | {"tag": None})
        yield from nights()

    def _asked(self):
        self._nights += self._chance(0.9 if self._has_baselines else 0.3)
        night = self._nights - self._chance(0.1)
        return {
            "module": self._module(),
            "tag": f"night{night}" if self._chance(0.8 if self._has_baselines else 0.6) else None,
            "sample": 2 if self._chance(0.12) else None,
            "budget": self.random.choice([1, 2]) if self._chance(0.12) else None,
            "perf": (self._is_timed and self._chance(0.9)) or None,
        }

    def _edit(self, hosts, module, parts):
        part = self.random.choice(parts)
        return _move("edit", hosts=hosts, module=module, **{part: self.random.choice(_EDITS[part])})

    def _host(self):
        return self.random.choice("aaaaaab" if self._has_baselines else "aaaabc")

    def _module(self):
        return MODULES[self._chance(0.1 if self._has_baselines else 0.3)]

    def _chance(self, probability):
        return self.random.random() < probability
