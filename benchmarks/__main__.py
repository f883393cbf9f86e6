"""Run the benchmarks named, or all of them: `python -m benchmarks [JOB ...] [--record]`."""

import argparse
import json
import re
from pathlib import Path

import torch

from benchmarks.harness import Row, apart, recorded_rows, run_job, table
from deepvis.experiments.runner import machine
from deepvis.toolbox.profiles import current_profile

TABLES = {
    "speed": ("rbm", "sift", "coding", "scenes", "balanced", "pooling", "sparse_coding", "topography", "deep"),
    "speed-survey": ("survey_tables", "survey_images"),
    "speed-scale": ("scale",),
    "speed-gpu": ("gpu",),
}
TABLE_OF = {job: name for name, jobs in TABLES.items() for job in jobs}
ON_CPU = [job for job in TABLE_OF if job != "gpu"]
PEERS = ("opencv-python-headless", "kornia", "spams-bin")
ROOT = Path(__file__).parent.parent


def record(job: str, rows: list[Row], command: str, hardware: dict) -> None:
    """Replace the rows of `job` in results/, and rewrite their table in the manual. Rows of another machine go."""
    name = TABLE_OF[job]
    if name == "speed" and not hardware["bfloat16"]:
        name = "speed-without-bfloat16"
    path, page = ROOT / f"results/{name}.json", ROOT / "docs/speed.md"
    earlier = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    jobs = (earlier["jobs"] if earlier.get("machine") == hardware else {}) | {job: [row._asdict() for row in rows]}
    jobs = {each: jobs[each] for each in TABLE_OF if each in jobs}
    result = {"command": command, "seed": 0, "machine": hardware, "jobs": jobs}
    path.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    place, shown = rf"(<!-- {name} -->\n\n)(?:\|.*\n)*", table(recorded_rows(path))
    page.write_text(re.sub(place, lambda found: f"{found[1]}{shown}\n", page.read_text("utf-8")), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of: {', '.join(ON_CPU)}; or gpu alone")
    parser.add_argument("--record", action="store_true", help="update results/ and docs/speed.md")
    arguments, profile = parser.parse_args(), current_profile()
    on_gpu = arguments.jobs == ["gpu"]
    if not on_gpu and set(arguments.jobs) - set(ON_CPU):
        parser.error(f"the jobs are: {', '.join(ON_CPU)}; or gpu alone")
    if arguments.record and not (on_gpu or profile.real_data):
        parser.error("--record needs the full profile")
    print(f"Profile {profile.name}; {machine()}")
    if not (on_gpu or profile.real_data):
        print("These are the small bundled data. The targets are set for the full profile.")
    for job in arguments.jobs or ON_CPU:
        print(f"Timing {job} ...", flush=True)
        print(table(rows := apart(run_job, job, profile)), flush=True)
        if arguments.record and on_gpu:
            hardware = machine("kornia", "learnergy") | {"gpu": torch.cuda.get_device_name()}
            record(job, rows, "make gpu BENCH=--record", hardware)
        elif arguments.record:
            record(job, rows, "make bench BENCH=--record", machine(*PEERS))


main()
