"""The benchmark's jobs run. How long they take is for the benchmark to say."""

import pytest
from helpers import failure, run

from stylevar.bench import JOBS, _measure
from stylevar.bench_jobs import BenchJobs


def test_the_command_prints_a_row_per_job(capsys):
    run("bench", "--depth", 1, "--repeats", 1, "--jobs", "image")
    name, seconds, _, memory, share = (
        capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    )
    assert name == "image, per image" and float(seconds) > 0 and float(memory) > 0 and "%" in share
    assert "'nope'" in failure("bench", "--jobs", "nope")


@pytest.fixture(scope="module")
def bench_jobs(tmp_path_factory):
    bench_jobs = BenchJobs(tmp_path_factory.mktemp("bench"), 1, 2, 2, "auto", "auto")
    bench_jobs.write_stand_ins()
    return bench_jobs


@pytest.mark.parametrize("job", JOBS[1:])
def test_each_job_runs_and_is_counted(bench_jobs, job):
    name, seconds, *_, share = _measure(bench_jobs, job, 1, rate=1e9)[0][2:-2].split(" | ")
    assert name.startswith(job) and float(seconds) > 0
    assert ("%" in share) == (job not in ("loader", "cold_start"))
