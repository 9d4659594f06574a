"""Runs a measurement where nothing earlier can affect it."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor


def isolated(function, *args):
    """`function(*args)`, in a new process with an empty compile cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TINYFN_CACHE_DIR"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *args).result()
