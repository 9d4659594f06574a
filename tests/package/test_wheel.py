"""What an installation gets."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import tinyfn

ROOT = Path(__file__).parents[2]


def test_the_wheel_has_every_file_of_the_package_its_version_and_its_notice(tmp_path):
    shutil.copytree(ROOT / "tinyfn", tmp_path / "tinyfn", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "NOTICE"):
        shutil.copy(ROOT / name, tmp_path)
    wanted = {x.relative_to(tmp_path).as_posix() for x in (tmp_path / "tinyfn").rglob("*") if x.is_file()}
    building = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", building], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(tmp_path / "dist" / f"tinyfn-{tinyfn.__version__}-py3-none-any.whl") as wheel:
        names = set(wheel.namelist())
    assert wanted - names == set()
    assert any(name.endswith("/NOTICE") for name in names)
