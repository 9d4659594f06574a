"""Checks tinyfn's types as a user's editor sees them, with mypy and with pyright.

Both must accept tests/types/sample.py, and report exactly the marked lines of tests/types/mistakes.py. And
`pyright --verifytypes` must know the types of nearly all that the package defines.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = [ROOT / "tests" / "types" / name for name in ("sample.py", "mistakes.py")]
MARK = "# Wrong."
LEAST_COMPLETENESS = 0.95

Errors = dict[tuple[str, int], str]  # A message for each file's name and line.


def output_of(checker: str, *arguments: str | Path) -> str:
    """Neither checker follows an editable install, and `--verifytypes` asks the first Python on the path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PATH": path}
    command = [sys.executable, "-m", checker, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout.strip():
        sys.exit(f"{checker} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def mypy_errors() -> Errors:
    """As for an installed package, the errors within tinyfn are not shown."""
    options = [
        "--strict",
        "--config-file=",
        "--follow-imports=silent",
        "--cache-dir=build/mypy",
        "--output=json",
    ]
    found = map(json.loads, output_of("mypy", *options, *SCRIPTS).splitlines())
    return {(Path(x["file"]).name, x["line"]): x["message"] for x in found if x["severity"] == "error"}


def pyright_errors() -> Errors:
    found = json.loads(output_of("pyright", "--outputjson", *SCRIPTS))["generalDiagnostics"]
    errors = [x for x in found if x["severity"] == "error"]
    return {(Path(x["file"]).name, x["range"]["start"]["line"] + 1): x["message"] for x in errors}


def completeness() -> float:
    report = json.loads(output_of("pyright", "--verifytypes", "tinyfn", "--ignoreexternal", "--outputjson"))
    return report["typeCompleteness"]["completenessScore"]


def main() -> None:
    planted = {
        (path.name, number): line.removesuffix(MARK).strip()
        for path in SCRIPTS
        for number, line in enumerate(path.read_text("utf-8").splitlines(), start=1)
        if line.endswith(MARK)
    }
    problems = []
    for checker, errors in (("mypy", mypy_errors()), ("pyright", pyright_errors())):
        wrong = {place: f"{checker}: {text}" for place, text in errors.items() if place not in planted}
        wrong |= {
            place: f"{checker} accepts {code}" for place, code in planted.items() if place not in errors
        }
        problems += [f"tests/types/{name}:{line}: {text}" for (name, line), text in sorted(wrong.items())]
    score = completeness()
    if score < LEAST_COMPLETENESS:
        problems.append(
            f"Only {score:.1%} of the package has known types, and {LEAST_COMPLETENESS:.0%} must. To list the rest, "
            "run: PYTHONPATH=$PWD pyright --verifytypes tinyfn --ignoreexternal"
        )
    if problems:
        sys.exit("\n".join(problems))
    print(
        f"mypy and pyright catch all {len(planted)} mistakes, and {score:.1%} of the package has known types."
    )


if __name__ == "__main__":
    main()
