#!/usr/bin/env bash
# Installs tinyfn's wheel in Windows's own Python, and runs tests and random programs on it under Wine.
# It needs micromamba, and Debian's wine and wine64. `make test-windows` runs it. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
pip="${VENV:-.venv}/bin/python -m pip --quiet --disable-pip-version-check"
root="$PWD/build/windows"
packages="$root/python/Lib/site-packages"

# Microsoft's C library comes with that Python. With no debugger, a crash ends its process and does not wait.
export WINEPREFIX="$root/prefix" WINEDEBUG=-all WINEPATH="Z:$root/python/Library/bin" TINYFN_PLATFORMS=cpu
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winedbg.exe="
unset PYTHONPATH

install() {
  $pip install --upgrade --target "$packages" --platform win_amd64 --python-version 3.12 --only-binary=:all: "$@"
}

# Python needs its standard streams to be pipes. The safe path leaves out the checkout, so that the wheel runs.
python() {
  true | PYTHONSAFEPATH=1 PYTHONPATH="Z:$PWD/tests" wine "$root/python/python.exe" "$@" 2>&1 | cat
}

rm -rf "$root/wheel" "$packages"/tinyfn* build/lib
$pip wheel --no-deps --wheel-dir "$root/wheel" .
if [ -e "$root/ready" ]; then
  install --no-deps "$root"/wheel/*.whl
else
  micromamba create --quiet --yes --prefix "$root/python" --platform win-64 --channel conda-forge python=3.12
  install "$root"/wheel/*.whl colorama hypothesis pytest pytest-xdist
  wine winecfg -v win10
  touch "$root/ready"
fi
# Wine 8 crashes in one module of the standard library, and in one function of another.
echo 'import sys, _winapi; sys.modules["_wmi"] = None; del _winapi.CopyFile2' > "$packages/wine.pth"

# JAX crashes under Wine and safetensors does not load, so the tests that need either are left out.
python -m pytest -q -n 2 --dist worksteal -p no:cacheprovider "$@" \
  tests/acceptance/test_{core,autodiff,control_flow}.py \
  tests/transforms/jit/test_{jit,repeated_calls}.py tests/transforms/test_callbacks.py \
  tests/transforms/autodiff/test_decisions.py tests/lax/test_routines.py tests/system/test_system.py \
  tests/backends/test_{runtime,cache}.py tests/core/test_{code_cache,concurrency,interrupts}.py
python tests/run_fuzzer.py --kind graphs --count "${COUNT:-1000}" --seed "${SEED:-0}"
