"""Runs the user's own code as a trainer, in a working folder of the trial's own.

`base` says what an adapter does, `callables` has those for a class and a function, and `python`
checks both before a search. `workspace`, `overlay` and `downloads` make the trial's folder.
"""
