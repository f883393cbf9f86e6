"""Run notebooks, and keep their outputs in them."""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from tqdm import tqdm

from tools.sources import write_notebook


def execute_one(path: Path, profile: str, threads: dict[str, str], title: str | None = None) -> float:
    """Run a notebook from top to bottom in a new kernel, and return the seconds taken. A `title` shows progress."""
    notebook, started = nbformat.read(path, as_version=4), time.perf_counter()
    bar = tqdm(total=len(notebook.cells), desc=title, unit="cell", disable=not title)
    with bar, tempfile.TemporaryDirectory() as sockets:
        client = NotebookClient(notebook, timeout=None, record_timing=False, coalesce_streams=True)
        manager = client.create_kernel_manager()
        if os.name == "posix":
            manager.transport, manager.ip = "ipc", f"{sockets}/kernel"  # private files, not an open port
        client.on_cell_start = lambda **_: bar.update()
        client.execute(cwd=path.parent, env=os.environ | threads | {"DEEPVIS_PROFILE": profile}, cleanup_kc=True)
    write_notebook(notebook, path)
    return time.perf_counter() - started


def execute(paths: list[Path], profile: str) -> list[float]:
    """Each notebook's seconds. Quick ones are too small for several cores, so a few run side by side, on one each."""
    if profile != "quick":
        return [execute_one(path, profile, {}, f"[{n}/{len(paths)}] {path.stem:22}") for n, path in enumerate(paths, 1)]
    run = partial(execute_one, profile=profile, threads={"OMP_NUM_THREADS": "1"})
    with ProcessPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return list(tqdm(pool.map(run, paths), "Running the chapters", len(paths), unit="notebook"))
