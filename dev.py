"""Set up .venv on first use, then run a task in it: python dev.py run|test|lint|bench [ARGUMENTS]"""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# Each task: the dependency groups it needs, and its commands. Further arguments go to the last.
TASKS = {
    "run": ([], [["-m", "unnoise"]]),
    "test": (["test"], [["-m", "pytest", "-n", "auto", "--dist", "loadfile"]]),
    "lint": (["test", "lint"], [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]]),
    "bench": (["test", "bench"], [["benchmarks/run.py"]]),
}


def install(groups: list[str]) -> None:
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    stamp = ROOT / ".venv" / f"installed-{'-'.join(groups)}"
    if stamp.exists() and stamp.read_text(encoding="utf-8") == project:
        return
    print("Installing into .venv ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    wanted = [name for group in groups for name in tomllib.loads(project)["dependency-groups"][group]]
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "-e", ROOT, *wanted], check=True, stdout=sys.stderr)
    stamp.write_text(project, encoding="utf-8")


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    groups, commands = TASKS[sys.argv[1]]
    install(groups)
    for command in [*commands[:-1], commands[-1] + sys.argv[2:]]:
        if code := subprocess.run([PYTHON, *command], cwd=None if sys.argv[1] == "run" else ROOT).returncode:
            return code
    return 0


if __name__ == "__main__":
    sys.exit(main())
