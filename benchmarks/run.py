"""Time unnoise beside its peers and print Markdown tables: python benchmarks/run.py [TOPIC ...] [--only TEXT]"""

import argparse
import importlib
import subprocess
import sys
import time
from pathlib import Path

from harness import measure

TOPICS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def duration(seconds: float) -> str:
    unit, size = next(
        pair for pair in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1] or pair[0] == "µs"
    )
    return f"{seconds / size:.3g} {unit}"


def run(topic: str, only: str, cpu: bool) -> None:
    print(f"\n### {topic.capitalize()}\n")
    print("| job | unnoise | first call | peak MB | peer | its time | speed-up | target |\n" + "|---" * 8 + "|")
    for case in importlib.import_module(f"bench_{topic}").cases():
        if only in case.name:
            timing = measure(case, time.process_time if cpu else time.perf_counter)
            ratio = f"{timing.ratio:.3g}" if timing.ratio >= case.target else f"**{timing.ratio:.3g}** (missed)"
            cells = [case.name, duration(timing.ours), duration(timing.first), f"{timing.peak / 1e6:.1f}"]
            cells += [case.peer_name, duration(timing.peer), ratio, f"{case.target:.3g}"]
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "topics", nargs="*", help=f"any of {', '.join(TOPICS)}; by default all, each in its own process"
    )
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument(
        "--cpu", action="store_true", help="count this process's CPU time: a rough guide on a busy machine"
    )
    args = parser.parse_args()
    for topic in args.topics:
        run(topic, args.only, args.cpu)
    if not args.topics:
        codes = [subprocess.run([sys.executable, __file__, topic, *sys.argv[1:]]).returncode for topic in TOPICS]
        sys.exit(max(codes))


if __name__ == "__main__":
    main()
