"""What the surveys share. They time every door of the library on inputs that nothing was tuned to."""

import timeit
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from benchmarks.harness import Row, race
from deepvis.toolbox.kernels import matmul

Run = Callable[[], Any]
DONE_AT_RATIO, DONE_AT_SHARE = 2, 0.6


def seconds_each(runners: dict[str, Run]) -> dict[str, float]:
    """Median seconds for one call of each. A quick runner is repeated for 0.2 s; a slow one gets one round."""
    timers = {name: timeit.Timer(run) for name, run in runners.items()}
    first = {name: timer.autorange() for name, timer in timers.items()}
    if max(seconds for _, seconds in first.values()) > 4:
        return {name: seconds / calls for name, (calls, seconds) in first.items()}
    rounds = {name: lambda name=name: timers[name].timeit(first[name][0]) for name in runners}
    return {name: seconds / first[name][0] for name, seconds in race(rounds, rounds=3)[0].items()}


def beside(job: str, count: int, unit: str, ours: Run, peers: dict[str, Run]) -> Row:
    """`ours` against the fastest of `peers`. Each handles `count` of the `unit`."""
    seconds = seconds_each(peers | {"ours": ours})
    best = min(peers, key=seconds.__getitem__)
    return Row(job, unit, count / seconds["ours"], best, count / seconds[best], DONE_AT_RATIO)


@cache
@torch.no_grad()
def product_rate() -> float:
    """Billions of operations a second in a float32 product of two matrices of 2,048 by 2,048, by the faster route."""
    a, b = torch.randn(2, 2048, 2048)
    return 2 * 2048**3 / 1e9 / min(seconds_each({"plain": lambda: a @ b, "oneDNN": lambda: matmul(a, b)}).values())


def against_products(job: str, multiplications: float, ours: Run) -> Row:
    """For a job with no peer: the rate of the `multiplications` (and as many additions) that it cannot avoid."""
    seconds = seconds_each({"ours": ours})["ours"]
    rate = 2 * multiplications / 1e9 / seconds
    return Row(job, "GFLOP", rate, "Matrix product", product_rate(), DONE_AT_SHARE, f"{seconds:.2g} s")
