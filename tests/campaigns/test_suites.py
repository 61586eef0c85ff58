"""Real pytest-benchmark and Google Benchmark suites, with no script of ours between them and the verdict."""

import json
from pathlib import Path

import pytest

from apps.campaigns.storage.verify import verify
from apps.runners.daemon.filesystem import step_files
from tests import sample
from tests.campaign_driver import outcome
from tests.programs import need

PYTEST_SUITE = """
import pytest, solver

@pytest.mark.parametrize("name", solver.SIZES)
def test_sum(benchmark, name):
    assert benchmark(sum, range(solver.SIZES[name])) >= 0
"""
GOOGLE_SUITE = """
#include <benchmark/benchmark.h>
#include "sizes.h"
static void count(benchmark::State &state, long size) {
    for (auto _ : state) for (long i = 0; i < size; i++) benchmark::DoNotOptimize(i);
}
BENCHMARK_CAPTURE(count, first, FIRST)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(count, second, SECOND);
BENCHMARK_MAIN();
"""
SUITE = {"include": ["."], "protocol": None, "metric_key": None, "direction": None}


def test_a_pytest_benchmark_suite_runs_to_its_final(campaign_driver, sandboxed):
    pytest_command = "{python} -m pytest -q -p pytest_benchmark.plugin"
    sample.write(campaign_driver.repo, {"test_speed.py": PYTEST_SUITE})
    campaign_driver.edit(0, "SIZES = {'a': 20_000, 'b': 20_000}").start(
        **SUITE,
        measure_command=f"{pytest_command} --benchmark-max-time=0.02",
        quality_command=f"{pytest_command} --benchmark-disable",
        metric_format="pytest-benchmark",
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    slower = campaign_driver.edit(0, "SIZES = {'a': 20, 'b': 1_200_000}").round()
    assert outcome(slower) == ("FAIL", "guard_broken")
    assert "test_sum[b] went from" in slower.assessment.message
    assert outcome(campaign_driver.edit(0, "SIZES = {'a': 20}").round()) == ("FAIL", "workload_missing")
    assert outcome(campaign_driver.edit(0, "SIZES = None").round()) == ("FAIL", "quality_rejected")
    faster = campaign_driver.edit(0, "SIZES = {'a': 200, 'b': 200}").round().assessment
    assert faster.verdict == "PASS", faster.message
    final = campaign_driver.final().assessment
    assert (final.verdict, [row.key for row in final.metrics][-2:]) == ("PASS", ["test_sum[a]", "test_sum[b]"])
    assert verify(campaign_driver.campaign.path).verified


def test_a_google_benchmark_suite_runs_to_its_final(campaign_driver, sandboxed):
    if not Path("/usr/include/benchmark/benchmark.h").exists():
        pytest.skip("Google Benchmark is not installed")
    sample.write(
        campaign_driver.repo, {"suite.cc": GOOGLE_SUITE, "sizes.h": "#define FIRST 100000\n#define SECOND 100000"}
    )
    campaign_driver.start(
        **SUITE,
        build_command=f"{need('g++')} suite.cc -lbenchmark -lpthread -o suite",
        measure_command="./suite --benchmark_min_time=0.02",
        quality_command="./suite --benchmark_list_tests",
        metric_format="Google Benchmark",
    )
    sample.write(campaign_driver.repo, {"sizes.h": "#define FIRST 1000\n#define SECOND 1000"})
    campaign_driver.round()
    final = campaign_driver.final().assessment
    first, second = final.metrics[-2:]
    assert (final.verdict, first.key, second.key) == ("PASS", "count/first", "count/second")
    assert 0.05 < first.baseline / second.baseline < 20


def test_the_time_of_each_round_is_dropped_from_a_large_result(tmp_path):
    stats = {"median": 1e-6, "data": [1.25e-06] * 200_000}
    (path := tmp_path / "result.json").write_text(json.dumps({"benchmarks": [{"stats": stats}] * 2}, indent=4))
    assert step_files.take_result(str(path)) == (None, "its result is larger than 1 MiB")
    content, _ = step_files.take_result(str(path), raw_timings=True)
    assert json.loads(content) == {"benchmarks": [{"stats": {"median": 1e-6, "data": []}}] * 2}
