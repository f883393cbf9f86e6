"""Run the command in this process, and read what it prints."""

import csv
import io

from typer.testing import CliRunner

from deepvis.cli import app

SMALL = ("--preset", "fast", "--words", 32)


def deepvis(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def table(result):
    return list(csv.DictReader(io.StringIO(result.stdout_bytes.decode(), newline="")))
