"""Find Quarto, and run it."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

VERSION = "1.9.38"


@cache
def command() -> list[str]:
    """The command that runs Quarto, which is installed inside the virtual environment if the machine lacks it."""
    scripts = Path(sys.executable).parent
    if found := shutil.which("quarto") or shutil.which("quarto", path=scripts):
        return [found]
    if conda := shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda"):
        prefix = Path(sys.prefix, "quarto")
        if not (prefix / "bin/quarto").exists():
            print("Installing Quarto from conda-forge ...", flush=True)
            channel = ["--override-channels", "-c", "conda-forge"]
            subprocess.run([conda, "create", "-qy", "-p", prefix, *channel, f"quarto={VERSION}"], check=True)
        return [conda, "run", "-p", str(prefix), "quarto"]
    print("Installing Quarto from PyPI ...", flush=True)
    if subprocess.run([sys.executable, "-m", "pip", "install", "quarto-cli~=1.9.0"]).returncode:
        sys.exit("Could not install Quarto. Get it from https://quarto.org and run this again.")
    return [str(scripts / "quarto")]


def render(project: Path, to: str) -> None:
    subprocess.run([*command(), "render", "--to", to], cwd=project, check=True)
