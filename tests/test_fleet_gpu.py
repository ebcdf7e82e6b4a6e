"""device="cuda": always in the simulator; on a GPU if there is one; compiled if numba-cuda is installed."""

import os
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose

import unnoise as un

LEVEL, TRACK = un.local_level(0.3, 1.0), un.constant_velocity(2, 0.2, 0.7)
MANY_STATES = un.local_trend(0.1, 0.1, 1.0) + un.seasonal(9, 0.1)


def answers(device, place=lambda y: y):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(3, 14, 2)).cumsum(axis=1) + rng.normal(size=(3, 14, 2))
    y[rng.random(y.shape) < 0.1] = np.nan
    one, times, found = y[:, :, :1].copy(), np.cumsum(rng.uniform(0.5, 2, 14)), {}
    for name, estimate in {
        "filter": un.filter(LEVEL, place(one), device=device),
        "smooth": un.smooth(TRACK, place(y), times=times, device=device),
        "many states": un.smooth(MANY_STATES, place(one[:1]), device=device),
    }.items():
        assert isinstance(estimate.mean, np.ndarray) == isinstance(place(y), np.ndarray)
        for field in ("mean", "cov", "signal", "signal_sd", "loglik"):
            array = getattr(estimate, field)
            found[f"{name} {field}"] = array if isinstance(array, np.ndarray) else array.copy_to_host()
    found["ragged"] = np.concatenate(un.smooth(LEVEL, [one[0], one[1, :5], one[2, :9]], device=device).signal)
    found["loglik"] = un.loglik(TRACK, place(y), device=device)
    free = un.local_level(drift_sd=1.0)
    found["fit each"] = un.fit(free, place(one[:2]), shared=False, device=device).loglik
    found["fit pooled"] = un.fit(free, place(one[:2]), device=device).loglik
    return found


def assert_as_on_the_cpu(found):
    for name, expected in answers("cpu").items():
        assert_allclose(found[name], expected, rtol=1e-6, atol=1e-5 if "many" in name else 1e-9, err_msg=name)


@pytest.mark.parametrize("place", ["np.asarray", "cuda.to_device"])
def test_in_the_simulator(place, tmp_path):
    code = f"from test_fleet_gpu import *; np.savez({str(tmp_path / 'found')!r}, **answers('cuda', {place}))"
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", code], cwd=os.path.dirname(__file__), env=simulated, check=True
    )
    assert_as_on_the_cpu(np.load(tmp_path / "found.npz"))


@pytest.mark.skipif(not cuda.is_available(), reason="no GPU")
def test_on_a_gpu():
    assert_as_on_the_cpu(answers("cuda"))
    assert_as_on_the_cpu(answers("cuda", cuda.to_device))


@pytest.mark.skipif(cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_gpu_where_there_is_none():
    with pytest.raises(ValueError, match=r'no GPU was found; use device="cpu"'):
        un.smooth(LEVEL, np.zeros((2, 5, 1)), device="cuda")


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="numba-cuda is not installed")
@pytest.mark.parametrize(("name", "model"), [("filter", MANY_STATES), ("smooth", TRACK)])
def test_the_steps_compile_to_ptx(name, model, monkeypatch):
    from unnoise._kernels import gpu
    from unnoise.inference import engine
    from unnoise.series import prepare

    monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0)))
    series = prepare(np.zeros((5, model.n_sensors)))
    system, readings = model.system(series), engine.readings_of(series)
    readings = type(readings)(*(np.array(part) if np.ndim(part) else part for part in readings))
    space, out = engine.space_for(system), engine.new_estimates(5, system.n_states, system.n_sensors)
    table, stack = np.zeros((1, 1)), np.zeros((1, 1, 1))
    arguments = [table, space.n, space.m, system, readings, engine.whole(readings), table, stack]
    arguments += {"filter": [out], "smooth": [out, (stack[None], stack, table.astype(np.int64))]}[name]
    ptx, _ = cuda.compile_ptx(getattr(gpu, name).py_func, tuple(map(numba.typeof, arguments)), cc=(8, 0), device=False)
    assert ".entry" in ptx and "fma.rn.f64" in ptx
