"""No secret, and no path of the user's, reaches the store or a report."""

import pytest

from cclsweep.store.masking import Mask
from support import EMULATOR

FILES = ("--html", "d.html", "--junit", "j.xml", "--markdown", "s.md", "--oprun", "oprun")


def published(project):
    """Returns the results file and every report, as one text."""
    project("--root", project.path, "report", *FILES)
    paths = [project.path / name for name in ("results/results.db", "d.html", "j.xml", "s.md")]
    return "\n".join(path.read_text(errors="replace") for path in [*paths, *(project.path / "oprun").iterdir()])


def test_a_variables_secret_and_the_projects_path_are_in_no_report(project):
    project.module(
        {"x": [1]}, 'print("sent", os.environ["MY_TOKEN"])\nraise OSError(os.environ["MY_TOKEN"] + __file__)'
    )
    project("--root", project.path, "run", "mod", *EMULATOR, code=1, env={"MY_TOKEN": "swordfish-1234 "})
    text = published(project)
    assert ("swordfish" in text, str(project.path) in text) == (False, False)
    assert ("sent ***" in text, "./sweeps/mod.py" in text) == (True, True)


def test_a_secret_is_not_in_why_a_run_could_not_start(project):
    project.suite('import os; raise OSError(os.environ["DB_PASSWORD"])')
    project("run", "mine", "--tag", "t", *EMULATOR, code=2, env={"DB_PASSWORD": "swordfish"})
    text = published(project)
    assert ("swordfish" in text, str(project.path) in text, "OSError: ***" in text) == (False, False, True)


@pytest.mark.parametrize("command", ["false -H bmc -U admin -P hunter2", "ls -Phunter2 /hunter2", "PW=hunter2 false"])
def test_only_the_program_of_a_reset_command_is_quoted(project, command):
    project.module({"x": [1, 2]}, 'Path("broken").touch(); os.abort()')
    resetting = ("--reset-command", command, "--reset-timeout", 0.3)
    done = project("run", "mod", *EMULATOR, *resetting, code=3, env={"SWEEP_EMULATOR_BROKEN": "broken"})
    assert "the reset command `" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr + published(project)


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("/my project/sweeps/a.py:3", "./sweeps/a.py:3"),
        ("/my project2/a", "/my project2/a"),
        ('File "/data/alice/work/lib/a.py"', 'File ".../lib/a.py"'),
        ("/users/alice/a.py", ".../a.py"),
        ("no cards in /dev/tenstorrent/0", "no cards in /dev/tenstorrent/0"),
        ("https://me:pw@example.invalid/a/b/c", "https://***@example.invalid/a/b/c"),
        ("1/2/3/4 of 1024 is false", "1/2/3/4 of 1024 is false"),
    ],
)
def test_what_is_masked_and_what_is_left(text, stored, monkeypatch, tmp_path):
    monkeypatch.setenv("MAX_TOKENS", "1024")
    monkeypatch.setenv("USE_TOKEN", "false")
    assert Mask(type(tmp_path)("/my project"))(text) == stored


def test_a_secret_in_an_axis_in_a_reason_or_across_a_cut_is_not_published(project):
    project.suite(
        """
        import os
        TOKEN = os.environ["MY_TOKEN"]
        def run(url):
            print(os.environ["BMC_PWD"], os.environ["SLACK_WEBHOOK_URL"])
            return ("bad" not in url, "x" * 990 + TOKEN)
        urls = [f"https://example.invalid/{name}?key={TOKEN}" for name in ("good", "bad", "absent")]
        s = Suite("s", dict(url=urls), [invalid(f"no access with {TOKEN}", when=lambda url: "absent" in url)], run=run)
        """
    )
    secrets = {
        "MY_TOKEN": "swordfish-and-chips",
        "BMC_PWD": "hunter2",
        "SLACK_WEBHOOK_URL": "https://example.invalid/T0K",
    }
    project("run", "mine", *EMULATOR, env=secrets, code=1)
    text = published(project)
    assert [word for word in ("sword", "hunter2", "T0K") if word in text] == []
    assert "no access with ***" in text


@pytest.mark.parametrize("name", ["SSHPASS", "API_KEY_PROD"])
def test_a_secret_is_known_by_any_word_of_its_name(name, monkeypatch):
    monkeypatch.setenv(name, "hunter2")
    assert Mask()("it was hunter2") == "it was ***"


def test_the_name_of_the_users_home_is_not_stored(project):
    module = project.write("alice/m.py", 'from cclsweep import *\ns = Suite("s", dict(x=[1]), run=lambda x: True)')
    project("--root", "root", "run", module, *EMULATOR, env={"HOME": str(module.parent)})
    assert b"alice" not in (project.path / "root/results/results.db").read_bytes()
