"""Scripts, partners, imitation and the user's own metrics."""

import csv
import json
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.classic import tictactoe_v3

import tiny
from lzero_marl import Agent, Script, UserError, train
from lzero_marl.cli import main
from lzero_marl.entry import collect, data_info, eval_policy, report
from lzero_marl.runs import saved_config
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.utils import user_code
from zoo.supply_chain.envs.chain import SupplyChain, base_stock

CHAIN, RULE = "zoo.supply_chain.envs.chain:SupplyChain", "script:zoo.supply_chain.envs.chain:base_stock"


class Echo(ParallelEnv):
    """Both see one of three cues, for three steps. A step pays 1 if they play alike."""

    possible_agents, render_mode = ["left.hand", "right"], None

    def observation_space(self, agent):
        return spaces.Dict({"cue": spaces.Discrete(3, start=5)})

    def action_space(self, agent):
        return spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.t = self.possible_agents, np.random.default_rng(seed), 0
        return self.look(), {}

    def look(self):
        return dict.fromkeys(self.possible_agents, {"cue": int(self.rng.integers(5, 8))})  # noqa: RUF024

    def step(self, actions):
        self.t += 1
        self.agents = self.agents if self.t < 3 else []
        paid = {"left.hand": float(len(set(actions.values())) == 1), "right": 0.0}
        infos = {"left.hand": {"$size$": 1, "rare": None}, "right": {"$size$": 4, "word": "a"}, "whole": self.t}
        return self.look(), paid, dict.fromkeys(paid, self.t == 3), dict.fromkeys(paid, False), infos


def copying(agent, observation):
    return observation["cue"] - 6


def mirrored(agent, observation):
    return 6 - observation["cue"]


def scored(player, task, episodes=20, **options):
    (scores,) = eval_policy(player, tasks=[task], episodes=episodes, **options)["tasks"].values()
    return scores


def quick(task, updates=160, out="run", settings=None, **options):
    return train(tiny.config([task], updates=updates), out=out, settings=settings, **options)


class Logged(gymnasium.Wrapper):
    seeds = []  # noqa: RUF012

    def reset(self, seed=None, options=None):
        Logged.seeds.append(seed)
        return super().reset(seed=seed)


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_a_script_gets_and_gives_the_environments_own_forms(manager):
    settings = {"env.manager.type": manager, "env.evaluator_env_num": 2}
    assert scored(Script(copying), Echo, settings=settings)["returns"] == [3] * 20


def test_a_continuous_script_scores_exactly_as_in_a_plain_loop():
    def swing(agent, observation):
        return np.tanh(observation[2:]) * 1.2345

    found = scored(Script(swing), lambda: Logged(gymnasium.make("Pendulum-v1")), episodes=2)["returns"]
    env, wanted = gymnasium.make("Pendulum-v1"), [0.0, 0.0]
    for number, seed in enumerate(Logged.seeds[-2:]):
        observation, _ = env.reset(seed=seed)
        for _ in range(200):
            observation, reward, *_ = env.step(swing(0, observation))
            wanted[number] += reward
    assert found == pytest.approx(wanted, rel=1e-9)


def test_a_script_plays_a_task_of_the_zoo():
    assert scored(Script(lambda agent, observation: observation[:3].argmax()), "tiny:delay:2")["return_mean"] == 1


def test_what_a_script_draws_follows_from_the_seed():
    fickle, before = Script(lambda *_: random.choice([-1, 0, 1])), random.getstate()
    first, again, other = (scored(fickle, Echo, seed=seed)["returns"] for seed in (0, 0, 1))
    assert first == again != other and random.getstate() == before


@pytest.mark.parametrize("action", [2, -2, 0.5, "1", None, [0, 1], float("nan"), {}])
def test_an_illegal_action_names_the_agent_and_the_step(action):
    moves = iter([0, 0, 0, action])
    with pytest.raises(UserError, match=r"played .* agent 'right' at step 2 .* not a legal"):
        scored(Script(lambda *_: next(moves)), Echo, episodes=1)


def test_a_script_that_raises_names_the_agent_and_the_step():
    with pytest.raises(UserError, match=r"raised KeyError for the agent 'left.hand' at step 1 .*'clue'"):
        scored(Script(lambda agent, observation: observation["clue"]), Echo)


def test_a_script_is_an_opponent_in_a_game_of_turns():
    first_free = Script(lambda agent, observation: observation["action_mask"].argmax())
    rivals = {"env.teams": {"x": ["player_1"], "o": ["player_2"]}}
    scores = scored(first_free, tictactoe_v3.env, episodes=2, opponent=first_free, settings=rivals)
    assert scores["team_returns"] == {"x": 1, "o": -1}
    with pytest.raises(UserError, match=r"played 0 for the agent 'player_2' at step 2"):
        scored(first_free, tictactoe_v3.env, opponent=Script(lambda *_: 0), settings=rivals)


@pytest.mark.parametrize(
    ("player", "options", "cause"),
    [
        (copying, {}, "lzero_marl.Script"),
        ("rules.py:copying", {}, "script:FILE.py:FUNCTION"),
        ("script:rules.py:copying", {}, "Cannot import"),
        ("random", {"tasks": None}, "--task"),
        ("random", {"simulations": 4}, "does not search"),
        ("random", {"partners": {"rihgt": "random"}}, "Did you mean 'right'"),
        ("random", {"partners": {"right": "nowhere"}}, "no run folder"),
        ("random", {"settings": {"env.metrics": ["hole"]}}, "Did you mean 'whole'"),
        ("random", {"settings": {"env.metrics": ["word"]}}, "one number"),
        ("random", {"settings": {"env.metrics": ["seconds"]}}, "has that name"),
        ("random", {"tasks": "tiny:delay", "settings": {"env.metrics": ["whole"]}}, "your own environment"),
    ],
)
def test_bad_players_are_refused(player, options, cause):
    with pytest.raises(UserError, match=cause):
        eval_policy(player, **{"tasks": [Echo]} | options)


def test_a_script_is_recorded_and_another_has_its_own_folder():
    first = collect(Script(copying), Echo, "expert", 5, out="data")
    assert data_info(first)["return_mean"] == 3
    assert collect(Script(copying), Echo, "expert", 8, out="data") == first and data_info(first)["episodes"] == 8
    assert collect(Script(mirrored), Echo, "expert", 5, out="data") != first


def test_partners_play_their_agents_and_a_list_is_drawn_by_episode():
    alike = scored(Script(copying), Echo, 300, partners={"left.hand": Script(mirrored)})
    assert alike["return_mean"] == pytest.approx(1, abs=0.15)  # only on the middle cue
    lowest, highest = Script(lambda *_: -1), Script(lambda *_: 1)
    assert set(scored(lowest, Echo, partners={"right": [lowest, highest]})["returns"]) == {0, 3}


@pytest.mark.learns
@pytest.mark.parametrize(("policy", "partner"), [("ma_muzero", mirrored), ("ma_q", copying)])
@pytest.mark.long
def test_an_agent_learns_its_partners_convention(policy, partner, monkeypatch):
    run = quick(Echo, 240, settings={"env.partners": {"left.hand": Script(partner)}, "policy.type": policy})
    assert scored(run, Echo)["return_mean"] > 2.8
    agent = Agent.load(run, settings={"policy.eval.temperature": 0})
    assert agent.act({"right": {"cue": 7}}) == {"right": partner("", {"cue": 7})}
    columns = torch.load(run / "ckpt/ckpt_latest.pth.tar")["training"]["buffer"]["columns"]
    assert columns["active"].any(0).tolist() == [False, True]

    monkeypatch.setattr(user_code, "_by_run", {})  # as in another process
    monkeypatch.setattr(user_code, "_by_name", {})
    with pytest.raises(UserError, match="never imports code"):
        scored(run, Echo)
    assert scored(run, Echo, partners={"left.hand": Script(partner)})["return_mean"] > 2.8


def test_a_run_with_a_partner_and_a_teacher_resumes_exactly():
    other = quick(Echo, 8, "other")
    settings = {"env.partners": {"right": [str(other), "random"]}, "policy.collect.imitation_steps": 64}

    class Pause:
        def on_update(self, event):
            if event.train_iter == 16:
                event.stop()

    for out, callbacks in (("whole", []), ("parts", [Pause()]), ("parts", [])):
        quick(Echo, 80, out, settings, imitate=other, callbacks=callbacks)
    whole, parts = (torch.load(f"{out}/ckpt/ckpt_latest.pth.tar")["model"] for out in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


def test_another_script_is_another_run():
    for level, outcome in ((0, None), (0, None), (1, "different run")):
        settings = {"env.partners": {"right": Script(lambda *_, level=level: level)}}
        if outcome:
            with pytest.raises(UserError, match=outcome):
                quick(Echo, 8, settings=settings)
        else:
            quick(Echo, 8, settings=settings)
    with pytest.raises(UserError, match="none is left"):
        quick(Echo, out="idle", settings={"env.partners": dict.fromkeys(Echo.possible_agents, "random")})


@pytest.mark.learns
@pytest.mark.long
def test_imitation_comes_before_any_evaluation_and_keeps_a_good_convention():
    teacher = mirrored
    run = quick(
        Echo,
        400,
        settings={"policy.eval": {"eval_freq": 100, "temperature": 0}, "policy.collect.imitation_steps": 400},
        imitate=Script(teacher),
    )
    rows = [row for row in read_metrics(run / "metrics.jsonl") if row["kind"] == "eval"]
    assert rows[0]["env_step"] >= 400 and min(row["return_mean"] for row in rows) > 2.7  # random: 1
    assert scored(run, Echo, partners={"right": Script(teacher)})["return_mean"] > 2.8


@pytest.mark.learns
@pytest.mark.long
def test_a_poor_teacher_is_outgrown():
    train(
        tiny.config(["tiny:delay:2"], updates=400),
        out="run",
        imitate=Script(lambda *_: 0),
        settings={"policy.learn.lr_decay_iters": 400, "policy.collect.imitation_steps": 240},
    )
    assert scored("run", "tiny:delay:2", 60)["return_mean"] > 0.9  # the teacher: 1/3


def weights(run):
    return torch.load(f"{run}/ckpt/ckpt_latest.pth.tar")["model"]


def imitation_steps(run):
    return saved_config(Path(run)).policy.collect.imitation_steps


def test_a_teacher_below_random_play_changes_nothing():
    def contrary(agent, observation):
        return int(agent == "right")

    for _ in range(2):  # the second resumes
        quick(Echo, 24, "taught", imitate=Script(contrary))
    torch.testing.assert_close(weights("taught"), weights(quick(Echo, 24, "alone")), rtol=0, atol=0)
    assert imitation_steps("taught") == 0 and not Path("taught/.audition").exists()


@pytest.mark.learns
@pytest.mark.long
def test_a_teacher_that_a_short_run_beats_changes_nothing(capsys):
    def half_right(agent, observation):  # 2 of 3, where random play has 1
        return int(agent == "right" and observation["cue"] == 5)

    settings = {"env.n_evaluator_episode": 64}
    quick(Echo, 600, "taught", settings, imitate=Script(half_right))
    assert "so the run learns without the player" in capsys.readouterr().err
    torch.testing.assert_close(weights("taught"), weights(quick(Echo, 600, "alone", settings)), rtol=0, atol=0)


@pytest.mark.curves
def test_a_good_teacher_auditions_once_and_the_report_counts_those_steps(capsys):
    for updates, auditions in ((40, 1), (48, 0)):
        quick(Echo, updates, imitate=Script(copying))
        assert capsys.readouterr().err.count("against the player's 3, so the run imitates the player") == auditions
    last = read_metrics(Path("run/.audition/metrics.jsonl"))[-1]
    assert imitation_steps("run") > 0 and last["train_iter"] == 8
    assert f"{last['env_step']} more team steps" in report("run", out="page.html").read_text()


def test_metrics_are_means_over_the_agents_that_have_them():
    scores = scored("random", Echo, settings={"env.metrics": ["$size$", "whole", "rare"]})
    assert (scores["$size$"], scores["whole"], "rare" in scores) == (2.5, 3, False)


@pytest.mark.curves
def test_metrics_reach_callbacks_logs_and_the_report(capsys):
    class Watch:
        seen = []  # noqa: RUF012

        def on_episode(self, event):
            self.seen.append(event.values["$size$"])

        def on_evaluation(self, event):
            self.seen += [scores["$size$"] for scores in event.values.values()]

    settings = {"env.metrics": ["$size$"], "policy.eval.final_episodes": 2}
    run = quick(Echo, 8, settings=settings, callbacks=[Watch()])
    assert len(Watch.seen) > 4 and set(Watch.seen) == {2.5} and "$size$" in capsys.readouterr().out
    assert any(b"size" in file.read_bytes() for file in (run / "tensorboard").iterdir())
    assert "$size$" in report(run, out="page.html").with_name("page-curves-env_step.svg").read_text()
    rows = csv.DictReader(Path("page.csv").read_text().splitlines())
    assert [(row["metric"], row["value"]) for row in rows if row["statistic"] == "metric"] == [("$size$", "2.5")]


def test_a_scored_player_is_a_method_in_the_report(capsys):
    main(["eval", RULE, "--task", CHAIN, "--episodes", "3", "--out", "runs/rule", "env.metrics=[fill_rate]", "--json"])
    (scores,) = json.loads(capsys.readouterr().out)["tasks"].values()
    eval_policy("random", tasks=[SupplyChain], episodes=3, seed=1, out="runs/chance")
    quick(SupplyChain, 16, "runs/trained", {"policy.eval.final_episodes": 3})
    eval_policy("runs/trained", episodes=3, partners={"shop": Script(base_stock)}, out="runs/mixed")
    page = report("runs", out="page.html").read_text()
    means = {
        row["method"]: row
        for row in csv.DictReader(Path("page.csv").read_text().splitlines())
        if row["statistic"] == "mean"
    }
    assert set(means) == {"rule", "chance", "trained", "mixed"} and len({row["task"] for row in means.values()}) == 1
    assert float(means["rule"]["value"]) == pytest.approx(scores["return_mean"]) and 0.8 < scores["fill_rate"] <= 1
    assert "rule (1 seed)" in page and "unequal" not in page and "missing seed" not in page

    before = {file: file.read_bytes() for file in Path("runs").rglob("*.json")}
    for out in ("runs/rule", "runs/trained"):
        with pytest.raises(UserError, match="another --out"):
            eval_policy("random", tasks=[SupplyChain], out=out)
    with pytest.raises(UserError, match="holds the scores"):
        quick(SupplyChain, out="runs/rule")
    assert before == {file: file.read_bytes() for file in before}


@pytest.mark.learns
@pytest.mark.long
def test_cross_play_shows_conventions_that_do_not_mix():
    for seed, teacher in enumerate([copying, mirrored]):
        quick(
            Echo,
            240,
            f"runs/{seed}",
            {"run.method": "echo", "policy.eval.temperature": 0, "policy.collect.imitation_steps": 960},
            seed=seed,
            imitate=Script(teacher),
        )
    assert "in cross-play" in report("runs", out="page.html", cross_play=[Echo]).read_text()
    rows = [
        row for row in csv.DictReader(Path("page.csv").read_text().splitlines()) if row["statistic"] == "cross_play"
    ]
    found = {row["seed"] + row["partner_seed"]: float(row["value"]) for row in rows}
    assert min(found["00"], found["11"]) > 2.3 and max(found["01"], found["10"]) < 1.5 and len(found) == 4


def test_the_supply_chain_by_hand():
    env = SupplyChain()
    env.reset(seed=0)
    env._rng = type("Demand", (), {"poisson": lambda *_: 11})()
    seen, paid, *_ = env.step({"shop": 8, "depot": 1, "plant": 5})
    assert {name: row.tolist() for name, row in seen.items()} == {
        "shop": [0, 2, 11, 11],
        "depot": [1, 0, 4, 8],
        "plant": [8, 0, 8, 1],
    }
    assert paid == {"shop": -10, "depot": -0.5, "plant": -2}
