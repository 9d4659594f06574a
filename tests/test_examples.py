"""Runs the examples as a user would."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_digits_shows_progress_and_classifies_held_out_images():
    done = subprocess.run([sys.executable, EXAMPLES / "digits.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert "training: 100%" in done.stderr
    last_line = re.fullmatch(r"test accuracy: (\d+\.\d)%", done.stdout.splitlines()[-1])
    assert float(last_line[1]) >= 97
