"""Runs the user's own code as a trainer, in a working folder of the trial's own.

`base` says what an adapter does, `preparation` checks the code before a search, and `registry`
picks its adapter. There is one for a class and a function in `callables`, and one each in
`command`, `ray_tune` and `optuna_objective`. `workspace`, `overlay` and `downloads` make the
trial's folder.
"""
