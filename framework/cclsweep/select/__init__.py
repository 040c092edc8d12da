"""From a Selection to a plan: which vectors run, in what order.

planner.py makes the plan of a run, and collection.py that of a pytest session. Both take each suite's candidates
(candidates.py), which are read from the store or were drawn (drawing.py). reruns.py finds the vectors that a rerun
names. by_kernel.py chooses vectors by what they build. groups.py and budget.py put the work in order.
"""
