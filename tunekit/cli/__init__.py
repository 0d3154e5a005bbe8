"""The command line: arguments in, text out. Commands import the API only when they run."""
