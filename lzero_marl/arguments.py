"""The flags of the `lzero-marl` command."""

import argparse
from typing import Any, NoReturn

from lzero_marl.errors import UserError

PLAYERS = "random, a run, or script:FILE.py:FUNCTION"
SETTINGS = "config keys to change; values are YAML"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def command_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="lzero-marl", description="Multi-agent MuZero with successor features.")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    commands.add_parser("list", help="show the zoo's configs, the policies and the forms of task ids")
    _add_check(commands)
    for add in (_add_train, _add_eval, _add_diagnose, _add_collect, _add_adapt, _add_sweep, _add_report, _add_data):
        add(commands)
    return parser


def _add_check(commands: Any) -> None:
    check = commands.add_parser("check", help="say what is understood of an environment, and test that it plays so")
    check.add_argument("task", metavar="TASK", help="module:function, file.py:function, a task id, or a config")
    check.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=SETTINGS)
    check.add_argument("--seed", type=int, metavar="N")
    check.add_argument("--json", action="store_true", help="print only JSON")


def _add_train(commands: Any) -> None:
    train = commands.add_parser("train", help="train a team, or resume its run")
    train.add_argument(
        "config", metavar="CONFIG", help="a zoo name, a task id, module:function, or a Python or YAML file"
    )
    train.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=SETTINGS)
    train.add_argument("--seed", type=int, metavar="N")
    train.add_argument("--out", metavar="DIR", help="the run folder; the same run in it resumes")
    train.add_argument("--init", metavar="RUN", help="start from this run's weights")
    train.add_argument("--imitate", metavar="PLAYER", help=f"start from the skill of {PLAYERS}")
    train.add_argument("--stages", metavar="NAME,...", help="the transfer stages to run")
    train.add_argument("--max-env-step", type=int, metavar="N", help="budget in team steps")
    train.add_argument("--max-train-iter", type=int, metavar="N", help="budget in updates")
    train.add_argument("--note", metavar="TEXT", help="kept with the run")
    train.add_argument("--tag", dest="tags", metavar="NAME", nargs="+", action="extend", help="kept with the run")


def _add_eval(commands: Any) -> None:
    evaluate = commands.add_parser("eval", help="score a player, and record a replay")
    evaluate.add_argument("run", metavar="PLAYER", help=f"{PLAYERS}; FOLDER@latest or @ITERATION picks a checkpoint")
    evaluate.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=SETTINGS)
    evaluate.add_argument("--task", dest="tasks", metavar="ID", nargs="+", action="extend", help="default: the run's")
    evaluate.add_argument("--episodes", type=int, metavar="N", help="per task (default: 100)")
    evaluate.add_argument("--seed", type=int, metavar="N", help="picks the starting states (default: 0)")
    evaluate.add_argument("--simulations", type=int, metavar="N", help="0 plays the prior, with no search")
    evaluate.add_argument("--reward", type=_reward, metavar="NAME=W,...", help="plan for, and score by, a new reward")
    evaluate.add_argument("--replay", metavar="FILE", help="a .gif or .mp4 to write, or the .html inspector")
    evaluate.add_argument("--opponent", metavar="PLAYER", help="who plays the rival teams; default: the player itself")
    evaluate.add_argument(
        "--partner", dest="partners", metavar="AGENT=PLAYER", action="append", type=_partner, help="plays that agent"
    )
    evaluate.add_argument("--out", metavar="DIR", help="keep the scores there, for `report`")
    evaluate.add_argument("--json", action="store_true", help="print only JSON")


def _add_diagnose(commands: Any) -> None:
    diagnose = commands.add_parser("diagnose", help="hold a checkpoint's model against the real environment")
    diagnose.add_argument("run", metavar="RUN")
    diagnose.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=SETTINGS)
    diagnose.add_argument("--task", metavar="ID", help="default: the run's first")
    diagnose.add_argument("--episodes", type=int, metavar="N", help="default: 32")
    diagnose.add_argument("--positions", type=int, metavar="N", help="where actions are ranked (default: 24)")
    diagnose.add_argument("--rollouts", type=int, metavar="N", help="for each action there (default: 8)")
    diagnose.add_argument("--seed", type=int, metavar="N")
    diagnose.add_argument("--simulations", type=int, metavar="N")
    diagnose.add_argument("--json", action="store_true", help="print only JSON")


def _add_collect(commands: Any) -> None:
    collect = commands.add_parser("collect", help="record a dataset, or finish recording it")
    collect.add_argument("source", metavar="PLAYER|CONFIG", help="a config is trained on the task first")
    collect.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=SETTINGS)
    collect.add_argument("--task", required=True, metavar="ID")
    qualities = "random, medium, expert, medium-replay, expert-replay or medium-expert"
    collect.add_argument("--quality", required=True, metavar="NAME", help=qualities)
    collect.add_argument("--episodes", required=True, type=int, metavar="N")
    collect.add_argument("--out", required=True, metavar="ROOT", help="the folder of datasets")
    collect.add_argument("--until", type=float, metavar="SCORE", help="train to this win rate, or else return")
    collect.add_argument("--max-env-step", type=int, metavar="N", help="the step cap on that training")
    collect.add_argument("--seed", type=int, metavar="N")


def _add_adapt(commands: Any) -> None:
    adapt = commands.add_parser("adapt", help="fit only w to a few episodes of a task")
    adapt.add_argument("run", metavar="RUN")
    adapt.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=SETTINGS)
    adapt.add_argument("--task", required=True, metavar="ID", help="ID@NAME=W@... has another reward")
    adapt.add_argument("--data", metavar="PATH", help="recorded episodes")
    adapt.add_argument("--episodes", type=int, metavar="N", help="how many to play, or to take of the data")
    adapt.add_argument("--out", required=True, metavar="DIR")
    adapt.add_argument("--seed", type=int, metavar="N")


def _add_sweep(commands: Any) -> None:
    sweep = commands.add_parser("sweep", help="run the unfinished trials of an experiment file")
    sweep.add_argument("file", metavar="FILE.yaml")
    sweep.add_argument("--out", required=True, metavar="DIR", help="each trial gets a run folder in it")
    where = sweep.add_mutually_exclusive_group()
    where.add_argument("--address", help="of a Ray cluster to join; without it, Ray starts on this machine")
    where.add_argument("--local", action="store_true", help="one trial at a time in this process, without Ray")


def _add_report(commands: Any) -> None:
    report = commands.add_parser("report", help="curves and statistics of runs, as one page")
    report.add_argument("folders", metavar="DIR", nargs="*", help="a run, or a folder with runs anywhere inside")
    report.add_argument("--out", required=True, metavar="FILE.html", help="figures and exports go beside it")
    report.add_argument("--tag", dest="tags", metavar="NAME", nargs="+", action="extend", help="only runs with one")
    report.add_argument("--figures", choices=("png", "pdf", "svg"), help="beside the SVG; default: png")
    crossing = "play each method's seeds in one team; name the task if it is your own"
    report.add_argument("--cross-play", metavar="TASK", nargs="*", help=crossing)
    named = "NAME and then DIR ...: those runs are one method"
    report.add_argument("--method", dest="methods", metavar="WORD", nargs="+", action="append", help=named)
    report.add_argument("--best", metavar="TASK=SCORE", nargs="+", action="extend", type=_best, help="1 on its scale")


def _add_data(commands: Any) -> None:
    info = commands.add_parser("data", help="look at a dataset").add_subparsers(required=True).add_parser("info")
    info.add_argument("path", metavar="PATH", help="an .h5 file, a Minari dataset, a Vault, or a task's folder")
    info.add_argument("--json", action="store_true", help="print only JSON")


def _reward(text: str) -> dict[str, float]:
    try:
        pairs = [(name.strip(), float(weight)) for name, weight in (part.split("=") for part in text.split(","))]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form west=1,east=-1") from None
    if len(dict(pairs)) < len(pairs):
        raise argparse.ArgumentTypeError(f"'{text}' names a feature twice")
    return dict(pairs)


def _partner(text: str) -> tuple[str, str]:
    agent, _, player = text.partition("=")
    if not (agent and player):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form retailer=runs/other")
    return agent, player


def _best(text: str) -> tuple[str, float]:
    task, _, score = text.rpartition("=")
    try:
        return task, float(score)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form spread-3=-25.5") from None
