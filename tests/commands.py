"""Running a command line in this process, which spares each test the start of Numba."""

import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from unnoise.cli import execute


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def table(self):
        import pandas as pd

        assert self.code == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


def unnoise(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = execute([str(argument) for argument in arguments])
    return Done(code, out.buffer.getvalue().decode(), err.getvalue())
