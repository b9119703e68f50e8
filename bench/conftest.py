"""Runs each contender through pytest-benchmark, and ends with acfast's lead over the fastest of the others."""

import collections
import time

import pytest

_rates, _goals = collections.defaultdict(dict), {}


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.benchmark_max_time = "0.4"
    config.option.benchmark_min_time = "0.002"
    config.option.benchmark_columns = ["min", "median", "rounds"]


@pytest.fixture
def contest(benchmark):
    def run(group, name, call, work, goal=None):
        call()
        time.sleep(0.05)  # lets the last contender's threads stop spinning
        benchmark.group = group
        benchmark(call)
        _rates[group][name], _goals[group] = work / benchmark.stats["median"] / 1e6, goal

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("million points (times steps) a second, from the median")
    for group, rates in _rates.items():
        peers = [rate for name, rate in rates.items() if name != "acfast"]
        lead = f"{rates['acfast'] / max(peers):5.2f}x" if "acfast" in rates and peers else ""
        goal = f"(goal {_goals[group]:g}x)" if _goals[group] else ""
        figures = ", ".join(f"{name} {rate:.4g}" for name, rate in rates.items())
        terminalreporter.line(f"{group:50}{lead:>7} {goal:13}{figures}")
