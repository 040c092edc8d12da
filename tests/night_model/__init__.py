"""A model-based test of nights. It draws histories over three hosts, and holds the product to a plain model.

    drawing.py  draws a history, which is a list of moves
    moves.py    makes each move, on real roots and in the model, and compares the two
    hosts.py    a root's files, and its commands, which are forked and really killed or paused
    probe.py    what the vectors call: a journal of what they truly did, the signals, and a made-up clock
    model.py    what each result and each verdict must be. It knows nothing of the product's code
    undone.py   ways to bring an old fault back, to show that the model finds it

It is a program, so that it can fork freely, and so that a fix can be undone without touching the other tests:

    PYTHONPATH=tests python -m night_model --help
"""
