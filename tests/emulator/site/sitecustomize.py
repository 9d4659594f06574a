"""Puts the stand-ins in place in every Python process under `run`, before a binding looks for the real thing."""

import importlib
import os
import sys
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
try:
    importlib.import_module("emulator")
finally:
    del sys.path[0]
try:
    vendor = importlib.import_module("emulator.settings").Settings.current().gpu.vendor
    importlib.import_module(f"emulator.{vendor}").install()
except Exception:  # Python would carry on, perhaps with a real GPU.
    traceback.print_exc()
    os._exit(1)
