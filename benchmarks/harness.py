"""Timing and reporting shared by the benchmarks."""

import json
import multiprocessing
import os
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from deepvis.coding.classification import split_per_class
from deepvis.toolbox.kernels import has_bfloat16
from deepvis.toolbox.profiles import ImageTask, Profile

THREADS = torch.get_num_threads()


class Row(NamedTuple):
    """One comparison. Rates are `unit`s a second; `target` is the ratio aimed at, if there is one."""

    job: str
    unit: str
    ours: float
    peer_name: str
    peer: float
    target: float | None = None
    note: str = ""


def race(runners: dict[str, Callable[[], Any]], rounds: int) -> tuple[dict[str, float], dict[str, Any]]:
    """Median seconds and last result of each runner. They take turns, so a slow spell of the machine hits all."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    results = {}
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(0.3)  # let the previous runner's threads stop spinning
            started = time.perf_counter()
            results[name] = run()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in seconds.items()}, results


def in_float32(run: Callable[[], Any]) -> Callable[[], Any]:
    """`run`, as on a processor without bfloat16."""
    return patch.dict(os.environ, DEEPVIS_PRECISION="float32")(lambda: run())


def with_bfloat16(target: float) -> float | None:
    """A target that applies only where the processor has bfloat16."""
    return target if has_bfloat16() else None


def drain(results: Iterable[Any]) -> None:
    deque(results, maxlen=0)


def on_all_cores(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Give a single-threaded peer every core."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, items))


def first_split(task: ImageTask) -> tuple[np.ndarray, np.ndarray]:
    return task.splits[0] if task.splits else split_per_class(task.labels, task.n_train, seed=0)


def run_job(job: str, profile: Profile) -> list[Row]:
    return import_module(f"benchmarks.{job}").run(profile)


def apart[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` in a new process, where no library that an earlier job loaded can slow a peer."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def recorded_rows(path: Path) -> list[Row]:
    return [Row(**row) for rows in json.loads(path.read_bytes())["jobs"].values() for row in rows]


def figure(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def table(rows: Iterable[Row]) -> str:
    """The rows as a Markdown table."""
    lines = ["| Job | deepvis | Peer | Ratio | Target | Notes |", "|:-----|:---|:----|:--|:--|:-----|"]
    for job, unit, ours, peer_name, peer, target, note in rows:
        verdict = f"{target:g}×, {'met' if ours / peer >= target else '**missed**'}" if target else ""
        rates = f"{figure(ours)} {unit}/s | {peer_name}: {figure(peer)}"
        lines.append(f"| {job} | {rates} | {ours / peer:.2f}× | {verdict} | {note} |")
    return "\n".join(lines)
