"""Dask clusters that listen only on this machine."""

import logging

from distributed import LocalCluster


def local_cluster(workers):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    quiet = {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.CRITICAL}
    return LocalCluster(n_workers=workers, threads_per_worker=1, **addresses, **quiet)
