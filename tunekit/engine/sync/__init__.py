"""Jobs on nodes that cannot see the driver's disk.

`parcels` lists what a job reads there, and `depot` serves that over Ray. On the job's node,
`unpacking` fetches it before the job, and `exchange` sends back what the job writes.
"""
