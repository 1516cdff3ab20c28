import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from tests.service.support import random_walk, write_csv

ROOT = Path(__file__).parents[1]
PACKAGES = ("service", "strategies", "adapters")


def test_the_wheel_holds_every_file_and_replays_away_from_the_checkout(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for package in PACKAGES:
        shutil.copytree(
            ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    wanted = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", source
    subprocess.run([sys.executable, *build], cwd=tmp_path, check=True, capture_output=True)
    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == wanted
        wheel.extractall(installed)
    program = "import service.cli.main as cli; print(cli.__file__); cli.main()"
    prices = write_csv(tmp_path / "prices.csv", random_walk(100))
    words = "replay", prices, "--strategy", "momentum", "--instrument", "MHI", "--out", "out"
    shown = subprocess.check_output(
        [sys.executable, "-c", program, *words],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(installed)},
        text=True,
    )
    assert shown.startswith(str(installed))
    assert (tmp_path / "out" / "report.html").exists()
