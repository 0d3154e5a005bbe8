"""Runs jobs, on Ray or one at a time without it.

An engine (`engines`) asks a `JobSource` for a job whenever one of its `slots` is free. It sends the
job through `host_client` to a `host` process, which forks the process in which the `worker` runs.
"""
