"""Fleets in the commands: very many series, and Parquet data that no one process could hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unnoise.cli.console import announce_compiling, progress
from unnoise.cli.frame import MAX_SHOWN, Job, Outcome, check_outputs, deliver, for_groups
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.io.buckets import Buckets
    from unnoise.io.readings import Readings, Request

MAX_ONE_BY_ONE = 1000  # with more series than this, a command that can run them side by side does
MAX_WHOLE_ROWS = 4_000_000  # a Parquet file with more is taken a bucket of series at a time
_SAMPLED = 9  # series from which the job for many is chosen

# Given a few series, a job that takes many at once; or None if it cannot.
Together = Callable[[list["Readings"]], Job | None] | None


def plan(readings: "Readings", job: Job, together: Together, count: int | None = None) -> Job:
    """The job for readings with all their groups. If these are only some series, there are at least `count`."""
    many = together is not None and (count or len(readings.group_names)) > MAX_ONE_BY_ONE
    shared = together([one for _, one in islice(readings.split(), _SAMPLED)]) if together and many else None
    return shared or partial(for_groups, job=job)


def is_large(source: Source) -> bool:
    if source.scheduler is not None or source.file.is_dir():
        return True
    if source.by is None or source.file.suffix.lower() != ".parquet" or not source.file.is_file():
        return False
    from unnoise.io.buckets import list_files

    return sum(list_files(source.file).values()) > MAX_WHOLE_ROWS


@contextmanager
def _workers(address: str | None) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that runs here, or on a cluster. Tasks only write files atomically, so they can be run twice."""
    if address is None:
        yield map
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask; install it with: pip install "unnoise[dask]"') from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"--scheduler {address}: no Dask scheduler answers there ({error})") from None

    def on_cluster(function: Any, items: Sequence[Any]) -> Iterator[Any]:
        return (future.result() for future in client.map(function, items, pure=False))

    with client:
        yield on_cluster


@dataclass(frozen=True)
class _Work:
    """What a worker needs to do one bucket."""

    buckets: "Buckets"
    request: "Request"
    job: Job
    parts: Path
    suffix: str

    def read(self, bucket: int) -> "Readings":
        from unnoise.io.readings import read_readings

        with self.buckets.collected(bucket) as path:
            try:
                return read_readings(path, self.request)
            except ValueError as error:
                cause = str(error).removeprefix(f"{path.name}: ")
                raise ValueError(
                    f"{self.buckets.source.name} (rows are counted within a few series): {cause}"
                ) from None

    def prepared(self, together: Together, example: bool, count: int, bucket: int) -> tuple["_Work", Any]:
        """Fix the columns and the job by one bucket, so that all are treated alike."""
        readings = self.read(bucket)
        timed = self.request.time or ([readings.time_name] if readings.time_name in self.buckets.columns else ())
        request = replace(self.request, value=self.request.value or readings.names, time=timed)
        first = next(readings.split())[1] if example else None
        return replace(self, request=request, job=plan(readings, self.job, together, count)), first

    def run(self, bucket: int) -> dict[str, Any]:
        from unnoise.io.writing import write_table

        readings = self.read(bucket)
        tally = {"rows": len(readings.values), "series": len(readings.group_names), "notes": readings.notes}
        try:
            outcome = self.job(readings)
        except ValueError as error:
            return tally | {"failed": dict.fromkeys(readings.group_names, str(error)), "method": None}
        if outcome.table:
            write_table(outcome.table, self.parts / f"part-{bucket:05}{self.suffix}", readings.style.utc)
        return tally | {"failed": outcome.facts.get("failed", {}), "method": outcome.facts.get("method")}


def run_in_parts(
    command: str,
    source: Source,
    outputs: Outputs,
    job: Job,
    request: "Request",
    together: Together = None,
    save_model: Path | None = None,
) -> None:
    """Deal the rows into buckets of whole series, and run each bucket as if it were a small file."""
    from unnoise.io.atomic import scratch
    from unnoise.io.buckets import Buckets, part_format, publish

    if source.by is None:
        raise ValueError(
            f"{source.file}: a Parquet folder, or --scheduler, needs --by to name the column of the series"
        )
    if save_model is not None:
        raise ValueError("--save-model is not available for a Parquet folder, a very large file, or with --scheduler")
    target = None if outputs.output in (None, Path("-")) else outputs.output
    if source.scheduler is not None and target is None:
        raise ValueError("--scheduler needs -o, in a folder that every worker can write to")
    suffix, about = part_format(target, source.file), replace(outputs, output=None)
    check_outputs(source, about)
    announce_compiling()
    with _workers(source.scheduler) as spread, scratch(target and target.absolute().parent) as folder:
        buckets = Buckets.of(source.file.absolute(), source.by, folder)
        with progress("Sorting rows by series"):
            filled = sorted({k for own in spread(buckets.deal, range(len(buckets.slices))) for k in own})
        (folder / "parts").mkdir()
        work, tallies = _Work(buckets, request, job, folder / "parts", suffix), []
        count = next(spread(buckets.count_series, filled[:1]))
        if count <= MAX_ONE_BY_ONE:  # the plan asks only whether there are more
            count += sum(spread(buckets.count_series, filled[1:]))
        prepare = partial(work.prepared, together, bool(outputs.plot or outputs.report), count)
        work, example = next(spread(prepare, filled[:1]))
        with progress(f"Each {source.by}", len(filled)) as advance:
            for tally in spread(work.run, filled):
                tallies.append(tally)
                advance(1)
        outcome = _summed_up(source.by, tallies)
        if len(outcome.facts["failed"]) == outcome.facts["series"]:
            raise ValueError(f"every group failed; the first: {next(iter(outcome.facts['failed'].values()))}")
        if target is not None or not outputs.json:
            publish(folder / "parts", target)
    if example is not None and example.group not in outcome.facts["failed"]:
        summary = [*outcome.summary, f"The plots show {source.by} {example.group}, taken by itself."]
        outcome = replace(outcome, summary=summary, figures=job(example).figures)
    deliver(command, source, about, outcome)


def failures_in_words(by: str, failed: dict[str, str]) -> list[str]:
    lines = [
        f"{by} {name} failed and has no rows in the output: {why}" for name, why in islice(failed.items(), MAX_SHOWN)
    ]
    return lines + [f"... and {len(failed) - len(lines)} more failed; --json lists them all."] * (
        len(failed) > len(lines)
    )


def _summed_up(by: str, tallies: list[dict[str, Any]]) -> Outcome:
    rows, series = (sum(tally[name] for tally in tallies) for name in ("rows", "series"))
    failed = {name: why for tally in tallies for name, why in tally["failed"].items()}
    notes = list(dict.fromkeys(note for tally in tallies for note in tally["notes"]))
    methods = list(dict.fromkeys(tally["method"] for tally in tallies if tally["method"]))
    summary = [f"Read {rows} rows in {series} groups, in {len(tallies)} part(s).", *notes[:MAX_SHOWN], *methods]
    facts = {"rows": rows, "series": series, "notes": notes, "failed": failed}
    return Outcome(None, summary + failures_in_words(by, failed), facts)
