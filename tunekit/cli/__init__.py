"""The command line: arguments in, text out. Commands import their workflows only when they run."""
