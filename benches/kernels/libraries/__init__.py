"""The workloads as each library's users would write them.

Beside those, a module has `prepare(function, arrays)`, which returns a call that runs a workload to completion, and
`to_numpy` for its results.
"""
