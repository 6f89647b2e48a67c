"""Finds what only the cycle collector would free. `sidecar run` calls on it seldom."""

import contextlib
import gc


@contextlib.contextmanager
def no_cycle_collection():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
