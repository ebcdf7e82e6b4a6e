"""Fleets that do not pass through one process: Parquet folders, and Dask on a real local cluster."""

import json
import threading
import time

import numpy as np
import pandas as pd
import pytest
from commands import unnoise
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import unnoise as un
from unnoise.cli import fleet
from unnoise.inference.fleet import FailedSeriesWarning
from unnoise.io import buckets

LEVEL = un.local_level(0.3, 1.0)
BY = {"by": "id", "times": "t"}


def long_table(count, rows, seed=0):
    """In time order, so that every series is spread over every part of it."""
    rng = np.random.default_rng(seed)
    truth = 0.3 * rng.normal(size=(rows, count)).cumsum(axis=0)
    scale = rng.uniform(0.5, 2, count)
    names, times = np.tile([f"s{i}" for i in range(count)], rows), np.arange(rows).repeat(count)
    table = pd.DataFrame({"id": names, "t": times, "v": (scale * (truth + rng.normal(size=truth.shape))).ravel()})
    kept = rng.random(len(table)) > 0.05
    return table[kept].reset_index(drop=True), (scale * truth).ravel()[kept]


def write_folder(table, folder, parts=3):
    folder.mkdir()
    for k, rows in enumerate(np.array_split(np.arange(len(table)), parts)):
        table.iloc[rows].to_parquet(folder / f"part.{k}.parquet", index=False)
    (folder / "_SUCCESS").touch()
    return folder


def ordered(frame, keys=("id", "t")):
    return frame.sort_values(list(keys)).reset_index(drop=True)


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_ROWS", 300)
    monkeypatch.setattr(buckets, "SLICE_ROWS", 250)


@pytest.mark.parametrize("layout", ["files", "hive", "one file"])
@pytest.mark.parametrize("name", ["out", "out.parquet", "out.csv"])
def test_a_folder_gives_what_one_table_gives(layout, name, tmp_path, small_buckets, monkeypatch):
    table, source = long_table(12, 80)[0], tmp_path / "in"
    table.to_csv(tmp_path / "in.csv", index=False)
    if layout == "one file":
        monkeypatch.setattr(fleet, "MAX_WHOLE_ROWS", 100)
        table.to_parquet(source := tmp_path / "in.parquet", index=False, row_group_size=100)
    else:
        write_folder(table, source) if layout == "files" else table.to_parquet(source, partition_cols="id", index=False)
    un.save_model(un.local_level(), tmp_path / "model.json")
    options = ["--by", "id", "--time", "t", "--model", tmp_path / "model.json", "--no-robust"]
    done = unnoise("smooth", source, *options, "-o", tmp_path / name)
    assert done.code == 0 and "in 12 groups, in 4 part(s)" in done.err, done.err
    found = pd.read_csv(tmp_path / name) if name.endswith("csv") else pd.read_parquet(tmp_path / name)
    assert_frame_equal(
        ordered(found), ordered(unnoise("smooth", tmp_path / "in.csv", *options).table), check_dtype=False
    )
    assert not list(tmp_path.glob(".unnoise-*"))


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.csv"])
def test_names_that_differ_only_in_case_are_kept(name, tmp_path, small_buckets):
    table = long_table(6, 80)[0].rename(columns={"v": "T"})
    table.insert(0, "ID", 7)
    table.to_csv(tmp_path / "in.csv", index=False)
    un.save_model(LEVEL, tmp_path / "model.json")
    options = ["--by", "id", "--time", "t", "--value", "T", "--model", tmp_path / "model.json", "--no-robust"]
    done = unnoise("smooth", write_folder(table, tmp_path / "in"), *options, "-o", tmp_path / name)
    assert done.code == 0 and "in 6 groups, in 2 part(s)" in done.err, done.err
    found = pd.read_csv(tmp_path / name) if name.endswith("csv") else pd.read_parquet(tmp_path / name)
    assert list(found)[:4] == ["id", "t", "T", "T_estimate"]
    assert_frame_equal(
        ordered(found), ordered(unnoise("smooth", tmp_path / "in.csv", *options).table), check_dtype=False
    )


def test_other_commands_take_a_folder(tmp_path, small_buckets):
    table = long_table(4, 100)[0]
    table.to_csv(tmp_path / "in.csv", index=False)
    un.save_model(LEVEL, tmp_path / "model.json")
    options = ["--by", "id", "--steps", 3, "--model", tmp_path / "model.json"]
    found = unnoise("forecast", write_folder(table, tmp_path / "in"), *options, "--plot", tmp_path / "plot.png").table
    assert_frame_equal(ordered(found), ordered(unnoise("forecast", tmp_path / "in.csv", *options).table))
    assert (tmp_path / "plot.png").stat().st_size > 1000


def test_outputs_that_would_destroy_data_are_refused(tmp_path):
    source = write_folder(long_table(3, 20)[0], tmp_path / "in")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "thesis.txt").write_text("keep")
    for target, cause in (("in", "change the input"), ("in/more", "change the input"), ("notes", "holds thesis.txt")):
        done = unnoise("smooth", source, "--by", "id", "-o", tmp_path / target)
        assert done.code == 2 and cause in done.err
    assert "needs --by" in unnoise("smooth", source).err
    assert "is not Parquet" in unnoise("smooth", tmp_path / "notes", "--by", "id").err


def test_calibration_of_many_series_side_by_side(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet, "MAX_ONE_BY_ONE", 20)
    table, truth = long_table(60, 200)
    wild = table.index[(table["id"] == "s40") & table["t"].isin([50, 51, 120])]
    table.loc[wild, "v"] += 30
    pd.concat([table, pd.DataFrame({"id": ["stub"], "t": [0], "v": [1.0]})], ignore_index=True).to_parquet(
        tmp_path / "in.parquet"
    )
    outputs = ["-o", tmp_path / "out.parquet", "--json", "--save-model", tmp_path / "models.json"]
    done = unnoise("smooth", tmp_path / "in.parquet", "--by", "id", *outputs)
    facts, found = json.loads(done.out), table.merge(pd.read_parquet(tmp_path / "out.parquet"), on=["id", "t", "v"])
    assert "one kind of model" in facts["method"] and list(facts["failed"]) == ["stub"] and len(found) == len(table)
    assert found["v_outlier"][wild].all() and found["v_outlier"].sum() < len(wild) + 4
    assert 0.93 < np.mean((found["v_lower"] < truth) & (truth < found["v_upper"])) < 0.96
    assert len(un.load_model(tmp_path / "models.json")) == 60


def test_many_rounded_series_get_the_band_that_each_gets_alone(tmp_path, monkeypatch):
    table = long_table(4, 200)[0]
    table["v"] = np.round(table["t"] * 0.2 + 0.01 * table["v"]) + 10 * (table["id"] == "s1")
    table.to_csv(tmp_path / "in.csv", index=False)
    un.save_model(un.local_level(), tmp_path / "model.json")
    arguments = ["smooth", tmp_path / "in.csv", "--by", "id", "--model", tmp_path / "model.json", "--no-robust"]
    alone = unnoise(*arguments).table
    monkeypatch.setattr(fleet, "MAX_ONE_BY_ONE", 2)
    together = unnoise(*arguments)
    assert "one kind of model" in together.err and together.table["v_sd"].min() > 0.28
    assert_frame_equal(ordered(together.table), ordered(alone), rtol=1e-3)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    un.smooth(LEVEL, long_table(9, 9)[0], **BY)  # compile once, not in each worker
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "silence_logs": 50}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=quiet, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def spread(table):
    import dask.dataframe as dd

    return dd.from_pandas(table, npartitions=4)


@pytest.mark.parametrize("verb", [un.filter, un.smooth])
def test_dask_frames(client, verb):
    table = long_table(20, 50)[0]
    table.loc[table.index[table["id"] == "s3"][4], "v"] = np.inf
    found = verb(LEVEL, spread(table), **BY).compute().sort_index()
    with pytest.warns(FailedSeriesWarning):
        expected = verb(LEVEL, table, **BY).to_frame()
    assert_frame_equal(found.drop(columns="failure"), expected, check_dtype=False, rtol=1e-10)
    assert set(found["id"][found["failure"].notna()]) == {"s3"} and "y is inf" in found["failure"].dropna().iloc[0]


def test_dask_fits_scores_and_forecasts(client):
    table, free = long_table(20, 50)[0], un.local_level()
    frame, names = spread(table), list(table["id"].unique())
    each = un.fit(free, frame, shared=False, **BY).compute().set_index("id").loc[names]
    assert_allclose(each["loglik"], un.fit(free, table, shared=False, **BY).loglik, atol=1e-6)
    pooled, expected = un.fit(free, frame, **BY), un.fit(free, table, **BY)
    assert pooled.params == pytest.approx(expected.params, rel=1e-4) and pooled.converged
    scores = un.loglik(LEVEL, frame, **BY).compute().set_index("id").loc[names]
    assert_allclose(scores["loglik"], un.loglik(LEVEL, table, **BY))
    ahead = un.forecast(LEVEL, frame, 2, **BY).compute().drop(columns="failure")
    assert_frame_equal(ordered(ahead), ordered(un.forecast(LEVEL, table, 2, **BY).to_frame()), check_dtype=False)


def test_a_killed_worker_loses_nothing(client, tmp_path, monkeypatch):
    import psutil

    monkeypatch.setattr(buckets, "BUCKET_ROWS", 2000)
    source = write_folder(long_table(200, 100)[0], tmp_path / "in")
    un.save_model(un.local_level(), tmp_path / "model.json")
    arguments = ["smooth", source, "--by", "id", "--model", tmp_path / "model.json", "--no-robust", "-o"]
    assert unnoise(*arguments, tmp_path / "alone").code == 0
    victim, parts_at_death = psutil.Process(next(iter(client.cluster.workers.values())).pid), []

    def kill_mid_run():
        deadline = time.monotonic() + 120
        while not (parts := list(tmp_path.glob(".unnoise-*/parts/part-*"))) and time.monotonic() < deadline:
            time.sleep(0.005)
        victim.kill()
        parts_at_death.append(len(parts))

    killer = threading.Thread(target=kill_mid_run)
    killer.start()
    done = unnoise(*arguments, tmp_path / "cluster", "--scheduler", client.scheduler.address)
    killer.join()
    assert done.code == 0, done.err
    parts = sorted(path.name for path in (tmp_path / "alone").iterdir())
    assert 0 < parts_at_death[0] < len(parts) and sorted(p.name for p in (tmp_path / "cluster").iterdir()) == parts
    assert_frame_equal(pd.read_parquet(tmp_path / "cluster"), pd.read_parquet(tmp_path / "alone"), check_exact=True)
