"""A check that fails in the background of a module's own `run` fails a vector."""

from support import EMULATOR

MODULE = """
import asyncio, multiprocessing, subprocess, threading, time
from concurrent.futures import ThreadPoolExecutor
def check(after=0):
    time.sleep(after)
    assert False, "wrong"
async def in_a_task():
    async def checking(): check()
    asyncio.create_task(checking())
    await asyncio.sleep(0)
def run(how):
    with ThreadPoolExecutor() as pool:
        if how == "map": pool.map(check, [0])
        if how == "submit": pool.submit(check)
        if how == "read": assert pool.submit(check).exception()
    if how in ("child", "good child"):
        child = multiprocessing.Process(target=check if how == "child" else print)
        child.start()
        child.join()
    if how == "task": asyncio.run(in_a_task())
    if how == "status": return subprocess.call(["false"])
    if how == "daemon": threading.Thread(target=check, args=[0.5], daemon=True).start()
    if how == "slow": threading.Thread(target=check, args=[4.5]).start()
at_once = Suite("at_once", dict(how=["map", "submit", "read", "child", "good child", "task", "status"]), run=run)
late = Suite("late", dict(how=["daemon", "slow"]), run=run)
"""


def test_an_unread_future_a_task_a_child_and_an_exit_status_fail_their_vector(project):
    project.suite(MODULE)
    project("run", "mine", "--suite", "at_once", *EMULATOR, code=1)
    assert {how for how, row in project.by("how").items() if row["status"] == "pass"} == {"read", "good child"}


def test_a_thread_that_fails_after_the_last_vector_fails_it(project):
    project.suite(MODULE)
    for how in ("daemon", "slow"):
        project("run", "mine", "--where", f"how={how}", *EMULATOR, code=1)
        assert "wrong" in project.by("how")[how]["message"]
