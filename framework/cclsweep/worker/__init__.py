"""One vector, in the process that holds the devices.

The runner gives a `Task` to a `Worker`, and gets an `Outcome` back.

    task.py                     The task and the outcome
    child.py, keeper.py         A worker in a process of its own: the runner's side, and its own side
    in_process.py               A worker in the runner's process
    executors.py                Opens, uses and closes one of the two executors:
      collective.py, call.py      for a collective case
      side_effects.py               and what its calls do beside their outputs
      function.py                 for a module's own `run`
    classify.py, blame.py       What kind of failure it was, and whose
"""
