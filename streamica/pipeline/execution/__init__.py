"""Execution of tasks on threads, in subprocesses or on a Dask cluster."""
