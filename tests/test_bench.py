"""The benchmark's jobs run. How long they take is for the benchmark to say."""

import pytest
from helpers import failure, run

from stylevar.bench import JOBS, _measure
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
def test_each_job_runs_and_is_counted(workshop, job):
    name, seconds, *_, share = _measure(workshop, job, 1, rate=1e9)[2:-2].split(" | ")
    assert name.startswith(job) and float(seconds) > 0
    assert ("%" in share) == (job not in ("loader", "cold_start"))
