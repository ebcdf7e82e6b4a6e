"""Kernels are cached on disk, never stale, and safe under threads, fork and unwritable folders."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import unnoise as un

KERNELS = Path(un.__file__).parent / "_kernels"
REPORT = "from tiny.outer import f; print(f(1.0), sum(f.stats.cache_hits.values()))"


def start(code, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", code], cwd=folder, env=inherited | environment, stdout=subprocess.PIPE, text=True
    )


def printed(process):
    out = process.communicate(timeout=600)[0]
    assert process.returncode == 0
    return out.strip()


@pytest.fixture
def tiny(tmp_path):
    """A package with the real decorators, and a kernel whose constant lies two imports away."""
    package = tmp_path / "tiny"
    package.mkdir()
    shutil.copy(KERNELS / "jit.py", package)
    (package / "inner.py").write_text("GAIN = 2.0\n")
    (package / "middle.py").write_text(
        "from .inner import GAIN\nfrom .jit import step\n@step\ndef g(x): return GAIN * x\n"
    )
    (package / "outer.py").write_text(
        "from .jit import kernel\nfrom .middle import g\n@kernel\ndef f(x): return g(x)\n"
    )
    return package


def test_the_cache_is_used_until_anything_that_a_kernel_calls_changes(tiny):
    assert [printed(start(REPORT, tiny.parent)) for _ in range(2)] == ["2.0 0", "2.0 1"]
    (tiny / "inner.py").write_text("GAIN = 3.0\n")
    assert printed(start(REPORT, tiny.parent)) == "3.0 0"


def test_kernels_import_nothing_that_the_cache_cannot_watch():
    for path in KERNELS.glob("*.py"):
        assert not [
            line
            for line in path.read_text().splitlines()
            if line.lstrip().startswith(("from unnoise", "import unnoise", "from .."))
        ], path


def test_with_nowhere_to_cache_kernels_still_run(tiny):
    """A file in the way stops even root from making a cache folder."""
    (tiny / "__pycache__").touch()
    blocked = str(tiny / "inner.py" / "home")
    assert printed(start(REPORT, tiny.parent, HOME=blocked, XDG_CACHE_HOME=blocked)) == "2.0 0"


def test_several_processes_may_fill_an_empty_cache_at_once(tmp_path):
    code = (
        "import unnoise as un; verbs = (un.filter, un.smooth)[::{}];"
        "print([round(verb(un.local_level(1, 1), [1, 2, 4]).signal[1], 6) for verb in verbs][::{}])"
    )
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    together = [start(code.format(way, way), tmp_path, **cache) for way in (1, -1, 1)]
    answers = {printed(process) for process in together} | {printed(start(code.format(1, 1), tmp_path, **cache))}
    assert answers == {"[np.float64(1.666667), np.float64(2.25)]"}


def track(seed):
    y = np.random.default_rng(seed).normal(size=3000).cumsum()
    return un.smooth(un.fit(un.local_level(), y), y).signal


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_threads_and_forked_children_get_the_same_answers():
    expected = [track(seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(track, range(8))), expected)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert_array_equal(pool.map_async(track, range(8)).get(120), expected)


def test_importing_the_package_and_stating_a_model_load_no_compiler(tmp_path):
    code = "import sys, unnoise as un; un.local_trend() + un.seasonal(12); "
    code += "print({'numba', 'scipy', 'pandas'} & set(sys.modules))"
    assert printed(start(code, tmp_path)) == "set()"
