"""Map a function over items on threads, or on joblib's workers."""

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import batched, islice
from typing import Any

import torch
from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import get_active_backend

from .isolation import isolate_from_caller

_thread_count_lock = threading.Lock()


def _call_in_new_thread[Result](function: Callable[[], Result]) -> Result:
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Workers with one PyTorch thread each, shared by all calls. A forked process inherits none, so it gets its own.

    `set_num_threads` also sets the count that new threads inherit. So all workers start here, and it is then restored.
    """
    pool, barrier = ThreadPoolExecutor(thread_count, "deepvis"), threading.Barrier(thread_count)

    def limit_to_one_thread(_: int) -> None:
        torch.get_num_threads()  # a thread's first call takes the inherited count, and would undo the next line
        barrier.wait()
        torch.set_num_threads(1)

    inherited_count = _call_in_new_thread(torch.get_num_threads)
    try:
        list(pool.map(limit_to_one_thread, range(thread_count)))
    finally:
        barrier.abort()
        _call_in_new_thread(lambda: torch.set_num_threads(inherited_count))
    return pool


def _isolate[Item, Result](function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    return isolate_from_caller(torch.no_grad()(lambda item: function(item)))


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` without gradients, in order, with as many single-threaded workers as PyTorch has threads.

    An image fits in one core's cache, so one image a core is faster than all cores on each image. Decoding and tensor
    operations release the GIL. At most two results for each worker wait in memory.
    """
    with _thread_count_lock:
        thread_count = torch.get_num_threads()
        pool = _get_thread_pool(thread_count, os.getpid()) if thread_count > 1 else None
    run, remaining = _isolate(function), iter(items)
    if pool is None:  # also inside a worker, which must not wait for its own pool
        yield from map(run, remaining)
        return
    pending = deque(pool.submit(run, item) for item in islice(remaining, 2 * thread_count))
    try:
        while pending:
            pending.extend(pool.submit(run, item) for item in islice(remaining, 1))
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_on[Item, Result](
    device: torch.device, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`parallel_map` for a `function` that computes on `device`. Not every accelerator is thread-safe."""
    return parallel_map(function, items) if device.type == "cpu" else map(_isolate(function), items)


def run_on_workers(calls: Iterable[Any], ordered: bool = True) -> Iterator[Any]:
    """Yield the results of joblib's `delayed` calls as they finish, on the backend that the caller has configured."""
    if get_active_backend()[0].supports_return_generator:
        yield from Parallel(return_as="generator" if ordered else "generator_unordered", batch_size=1)(calls)
        return
    # The multiprocessing backend returns only whole lists, and cannot pickle closures.
    closures = (wrap_non_picklable_objects(partial(call, *args, **kwargs)) for call, args, kwargs in calls)
    with Parallel(batch_size=1) as parallel:
        for batch in batched(closures, effective_n_jobs(None)):  # noqa: B911
            yield from parallel(delayed(operator.call)(closure) for closure in batch)
