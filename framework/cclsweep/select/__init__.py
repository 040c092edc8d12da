"""From a Selection to a plan: which vectors run, in what order."""
