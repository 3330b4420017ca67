"""With the default schedule, a run draws a curve of at least 20 points."""

import pytest

import tiny
from lzero_marl import Script, train
from lzero_marl.config.stages import stage_config
from lzero_marl.entry.catalog import load_config
from lzero_marl.entry.single_run import completed
from lzero_marl.runs.metrics import read_metrics


def first_action(agent, observation):
    return 0


@pytest.mark.parametrize("imitating", [{}, {"policy.collect.imitation_steps": 384}])
def test_a_run_has_twenty_evaluations_after_any_imitation(imitating):
    config = tiny.config(["tiny:delay:1"], updates=None, policy__eval__eval_freq=None, max_env_step=2560)
    run = train(config, out="run", imitate=Script(first_action) if imitating else None, settings=imitating)
    assert 20 <= sum(row["kind"] == "eval" for row in read_metrics(run / "metrics.jsonl")) <= 22


@pytest.mark.parametrize(("steps", "period"), [(12_800, 80), (64_000, 200)])
def test_a_short_online_stage_is_evaluated_more_often(steps, period):
    config, _ = completed(load_config("lbf_sf_transfer", {"max_env_step": steps, "policy.collect.n_sample": 128}))
    assert stage_config(config, "online").policy.eval.eval_freq == period
