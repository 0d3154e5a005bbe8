"""Moves files for jobs on nodes that cannot see the driver's disk.

`file_sets` and `weights` list what a job reads there, and `ray.file_server` serves it. On the job's
node, `exchange` fetches it before the job, and sends back what the job writes.
"""
