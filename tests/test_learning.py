"""Each policy learns, on environments small enough to be solved in seconds."""

import pytest

import tiny
from lzero_marl import Agent, train
from lzero_marl.entry import eval_policy

pytestmark = pytest.mark.learns
GREEDY = {"policy.eval.temperature": 0}


def score(task, **options):
    return eval_policy("run@latest", tasks=task, episodes=60, settings=GREEDY, **options)["tasks"][task]["return_mean"]


@pytest.mark.parametrize("policy", tiny.PLANNERS)
def test_a_delayed_reward_with_teams_of_two_sizes(policy):
    train(tiny.config(["tiny:delay:1", "tiny:delay:2"], policy, 200), out="run")
    assert score("tiny:delay:2") > 0.95  # random: 1/3
    assert score("tiny:delay:5") > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"policy.search.algorithm": "puct", "policy.search.num_simulations": 16},
        {"policy.learn.bootstrap": "network", "policy.learn.reanalyse_steps": 1},
        {"policy.search.fused": False, "policy.learn.reanalyse_ratio": 0, "policy.learn.reward_scale": 1},
    ],
)
@pytest.mark.long
def test_the_options_learn_too(settings):
    train(tiny.config(["tiny:delay:1"], "ma_efficientzero", 200), out="run", settings=settings)
    assert score("tiny:delay:1") > 0.95


@pytest.mark.parametrize("task", ["tiny:delay:1", "tiny:delay:2"])
def test_with_no_search_the_prior_learns_to_the_end_of_the_budget(task):
    train(
        tiny.config([task], updates=400, policy__search__num_simulations=0, policy__learn__lr_decay_iters=400),
        out="run",
    )
    played = eval_policy("run@latest", tasks=task, episodes=100, settings={"policy.eval.temperature": 1})
    assert played["tasks"][task]["return_mean"] > 0.9  # random: 1/3


def test_tiny_rewards():
    train(tiny.config(["tiny:delay:1:0.02"], updates=200), out="run")
    assert score("tiny:delay:1:0.02") > 0.019


def test_huge_costs():
    train(tiny.config(["tiny:cost:1:3000"], updates=200), out="run")
    assert score("tiny:cost:1:3000") > -150  # random: -2000


@pytest.mark.long
def test_a_time_out_is_worth_more_than_a_termination():
    train(tiny.config(["tiny:stay:1"], updates=640, policy__discount=0.8), out="run")
    assert score("tiny:stay:1") == 1  # the action that earns less now
    agent = Agent.load("run@latest", settings=GREEDY)
    agent.act([[1, 1, 1, 1]])
    values = {name: action["value"] for name, action in agent.explain()[0]["actions"].items()}
    assert values["a"] == pytest.approx(2, abs=0.3) and 3.5 < values["c"] < 6.5  # 5, and 1 unless it bootstraps


@pytest.mark.long
def test_a_partly_observed_task_gets_a_memory():
    until_learned = {
        "env": {"stop_value": 1, "n_evaluator_episode": 32},
        "policy.eval": {"eval_freq": 80, "temperature": 0},
    }
    train(
        tiny.config(["tiny:recall:1"], updates=1600, policy__learn__lr_decay_iters=4000),
        out="run",
        settings=until_learned,
    )
    assert score("tiny:recall:1") > 0.95
    agent = Agent.load("run@latest", settings=GREEDY)
    for cue in range(3):
        agent.reset()
        agent.act([[cue == 0, cue == 1, cue == 2, 0]])
        assert agent.act([[0, 0, 0, 1]]) == (cue,)


def test_targeted_actions_carry_to_more_targets():
    train(tiny.config(["tiny:aim:1", "tiny:aim:2"], updates=200), out="run")
    assert score("tiny:aim:3") > 0.95  # random: 1/7


def test_a_changed_reward_needs_no_training():
    train(tiny.config(["tiny:fruit:1"], "sf_efficientzero", 300), out="run")
    assert score("tiny:fruit:1") == pytest.approx(1.4)
    assert score("tiny:fruit:1", reward={"apples": 1, "pears": -1}) == 1
    assert score("tiny:fruit:1", reward={"apples": -300, "pears": 100}) == 100


@pytest.mark.parametrize(("policy", "mixer"), [("ma_q", "none"), ("ma_q", "qmix"), ("sf_q", "vdn"), ("sf_q", "qplex")])
def test_each_q_learner_with_teams_of_two_sizes(policy, mixer):
    settings = {"policy.q": {"mixer": mixer, "steps": 1}, "policy.collect.epsilon_start": 0.3}
    tasks = ["tiny:fruit:1", "tiny:fruit:2"] if policy == "sf_q" else ["tiny:both:1", "tiny:both:2"]
    train(tiny.config(tasks, policy, 300), out="run", settings=settings)
    assert score(tasks[1]) > (1.35 if policy == "sf_q" else 1.9)  # random: 1.13 and 0.22
    if policy == "sf_q":
        assert score(tasks[1], reward={"apples": 1, "pears": -1}) == 1
