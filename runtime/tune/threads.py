"""Runs Python functions side by side on the OpenMP threads that PyTorch already has.

Threads of our own would compete with those, which spin for milliseconds after every operator. And inside an OpenMP
region each operator keeps to one thread, with no change to any setting that outlasts it.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

# More would mostly wait for Python's lock.
_MAX_LANES = 4


@cache
def _openmp() -> tuple[Any, Any]:
    """PyTorch's own copy, twice: for calls that let go of Python's lock, and for those too short to."""
    return ctypes.CDLL(torch._C.__file__), ctypes.PyDLL(torch._C.__file__)


def lane_count() -> int:
    """1 unless OpenMP is sure to give every thread that is asked for."""
    openmp = _openmp()[1]
    if not hasattr(openmp, "GOMP_parallel_start") or openmp.omp_get_dynamic() or not openmp.omp_get_max_active_levels():
        return 1
    return int(min(torch.get_num_threads(), openmp.omp_get_thread_limit(), _MAX_LANES))


def _flushes_denormals() -> bool:
    return sys.float_info.min / 2 == 0


def _help(job: tuple[Sequence[Callable[[], object]], Callable[[BaseException], None], bool]) -> None:
    others, failed, flushes = job
    flushed = _flushes_denormals()
    try:
        torch.get_num_threads()  # On a thread's first call, PyTorch sets the count that the next line must override.
        _openmp()[1].omp_set_num_threads(1)
        torch.set_flush_denormal(flushes)
        others[_openmp()[1].omp_get_thread_num() - 1]()
    except BaseException as error:
        failed(error)
    finally:
        torch.set_flush_denormal(flushed)


_HELP = ctypes.CFUNCTYPE(None, ctypes.py_object)(_help)


@contextmanager
def beside(others: Sequence[Callable[[], object]], give_up: Callable[[], None] = lambda: None) -> Iterator[None]:
    """The block runs on one thread, and each of `others` on another. After an error, `give_up` must end any waits."""
    (blocking, quick), errors = _openmp(), list[BaseException]()

    def failed(error: BaseException) -> None:
        errors.append(error)
        give_up()

    job = ctypes.py_object((others, failed, _flushes_denormals()))
    try:
        quick.GOMP_parallel_start(_HELP, job, 1 + len(others))
        quick.omp_set_num_threads(1)
        yield
    except BaseException as error:
        failed(error)
    finally:
        blocking.GOMP_parallel_end()
    if errors:
        raise errors[0]
