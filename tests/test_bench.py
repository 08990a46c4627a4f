"""The benchmark's jobs run. How long they take is for the benchmark to say."""

import pytest
from helpers import failure, run

from stylevar.bench import JOBS
from stylevar.bench_jobs import Workshop


def test_the_command_prints_a_row_per_job(capsys):
    run("bench", "--depth", 1, "--repeats", 1, "--jobs", "image")
    name, seconds, _, memory, share = (
        capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    )
    assert name == "image, per image" and float(seconds) > 0 and float(memory) > 0 and "%" in share
    assert "'nope'" in failure("bench", "--jobs", "nope")


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    workshop = Workshop(tmp_path_factory.mktemp("bench"), 1, 2, 2, "auto", "auto")
    workshop.write_stand_ins()
    return workshop


@pytest.mark.parametrize("job", JOBS[1:])
def test_each_job_runs(workshop, job):
    call, count, unit = getattr(workshop, job)()
    result = call()
    assert count and unit
    assert not isinstance(result, dict) or result["grad_norm"] > 0
