"""Put the run profiles and the recorded results inside the wheel, so that chapters run outside the checkout."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithBookFiles(build_py):
    def run(self) -> None:
        super().run()
        bundled = Path(self.build_lib, "deepvis", "bundled")
        shutil.copytree("results", bundled / "results", dirs_exist_ok=True)
        shutil.copy("settings.ini", bundled)


setup(cmdclass={"build_py": BuildWithBookFiles})
