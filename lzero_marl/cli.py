"""The `lzero-marl` command. Each command imports what it needs, so that `--help` is instant."""

import argparse
import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from lzero_marl.errors import UserError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="lzero-marl", description="Multi-agent MuZero with successor features.")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    commands.add_parser("list", help="show the zoo's configs, the policies and the forms of task ids")
    settings = "config keys to change; values are YAML"

    train = commands.add_parser("train", help="train a team, or resume its run")
    train.add_argument(
        "config", metavar="CONFIG", help="a zoo name, a task id, module:function, or a Python or YAML file"
    )
    train.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=settings)
    train.add_argument("--seed", type=int, metavar="N")
    train.add_argument("--out", metavar="DIR", help="the run folder; the same run in it resumes")
    train.add_argument("--init", metavar="RUN", help="start from this run's weights")
    train.add_argument("--stages", metavar="NAME,...", help="the transfer stages to run")
    train.add_argument("--max-env-step", type=int, metavar="N", help="budget in team steps")
    train.add_argument("--max-train-iter", type=int, metavar="N", help="budget in updates")
    train.add_argument("--note", metavar="TEXT", help="kept with the run")
    train.add_argument("--tag", dest="tags", metavar="NAME", nargs="+", action="extend", help="kept with the run")

    evaluate = commands.add_parser("eval", help="score a checkpoint, and record a replay")
    evaluate.add_argument(
        "run", metavar="RUN", help="a run folder, FOLDER@latest, @ITERATION, @memberN or a checkpoint"
    )
    evaluate.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=settings)
    evaluate.add_argument("--task", dest="tasks", metavar="ID", nargs="+", action="extend", help="default: the run's")
    evaluate.add_argument("--episodes", type=int, metavar="N", help="per task (default: 100)")
    evaluate.add_argument("--seed", type=int, metavar="N", help="picks the starting states (default: 0)")
    evaluate.add_argument("--simulations", type=int, metavar="N", help="0 plays the prior, with no search")
    evaluate.add_argument("--reward", type=_reward, metavar="NAME=W,...", help="plan for, and score by, a new reward")
    evaluate.add_argument("--replay", metavar="FILE", help="a .gif or .mp4 to write, or the .html inspector")
    evaluate.add_argument("--opponent", metavar="random|RUN", help="who plays the rival teams; default: the run itself")
    evaluate.add_argument("--json", action="store_true", help="print only JSON")

    diagnose = commands.add_parser("diagnose", help="hold a checkpoint's model against the real environment")
    diagnose.add_argument("run", metavar="RUN")
    diagnose.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=settings)
    diagnose.add_argument("--task", metavar="ID", help="default: the run's first")
    diagnose.add_argument("--episodes", type=int, metavar="N", help="default: 32")
    diagnose.add_argument("--positions", type=int, metavar="N", help="where actions are ranked (default: 24)")
    diagnose.add_argument("--rollouts", type=int, metavar="N", help="for each action there (default: 8)")
    diagnose.add_argument("--seed", type=int, metavar="N")
    diagnose.add_argument("--simulations", type=int, metavar="N")
    diagnose.add_argument("--json", action="store_true", help="print only JSON")

    collect = commands.add_parser("collect", help="record a dataset, or finish recording it")
    collect.add_argument("source", metavar="RUN|CONFIG|random", help="a config is trained on the task first")
    collect.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=settings)
    collect.add_argument("--task", required=True, metavar="ID")
    qualities = "random, medium, expert, medium-replay, expert-replay or medium-expert"
    collect.add_argument("--quality", required=True, metavar="NAME", help=qualities)
    collect.add_argument("--episodes", required=True, type=int, metavar="N")
    collect.add_argument("--out", required=True, metavar="ROOT", help="the folder of datasets")
    collect.add_argument("--until", type=float, metavar="SCORE", help="train to this win rate, or else return")
    collect.add_argument("--max-env-step", type=int, metavar="N", help="the step cap on that training")
    collect.add_argument("--seed", type=int, metavar="N")

    adapt = commands.add_parser("adapt", help="fit only w to a few episodes of a task")
    adapt.add_argument("run", metavar="RUN")
    adapt.add_argument("settings", metavar="KEY=VALUE", nargs="*", default=[], help=settings)
    adapt.add_argument("--task", required=True, metavar="ID", help="ID@NAME=W@... has another reward")
    adapt.add_argument("--data", metavar="PATH", help="recorded episodes")
    adapt.add_argument("--episodes", type=int, metavar="N", help="how many to play, or to take of the data")
    adapt.add_argument("--out", required=True, metavar="DIR")
    adapt.add_argument("--seed", type=int, metavar="N")

    sweep = commands.add_parser("sweep", help="run the unfinished trials of an experiment file")
    sweep.add_argument("file", metavar="FILE.yaml")
    sweep.add_argument("--out", required=True, metavar="DIR", help="each trial gets a run folder in it")
    where = sweep.add_mutually_exclusive_group()
    where.add_argument("--address", help="of a Ray cluster to join; without it, Ray starts on this machine")
    where.add_argument("--local", action="store_true", help="one trial at a time in this process, without Ray")

    report = commands.add_parser("report", help="curves and statistics of runs, as one page")
    report.add_argument("folders", metavar="DIR", nargs="*", help="a run, or a folder with runs anywhere inside")
    report.add_argument("--out", required=True, metavar="FILE.html", help="figures and exports go beside it")
    report.add_argument("--tag", dest="tags", metavar="NAME", nargs="+", action="extend", help="only runs with one")
    report.add_argument("--figures", choices=("png", "pdf", "svg"), help="beside the SVG; default: png")
    named = "NAME and then DIR ...: those runs are one method"
    report.add_argument("--method", dest="methods", metavar="WORD", nargs="+", action="append", help=named)
    report.add_argument("--best", metavar="TASK=SCORE", nargs="+", action="extend", type=_best, help="1 on its scale")

    info = commands.add_parser("data", help="look at a dataset").add_subparsers(required=True).add_parser("info")
    info.add_argument("path", metavar="PATH", help="an .h5 file, a Minari dataset, a Vault, or a task's folder")
    info.add_argument("--json", action="store_true", help="print only JSON")
    return parser


def _reward(text: str) -> dict[str, float]:
    try:
        pairs = [(name.strip(), float(weight)) for name, weight in (part.split("=") for part in text.split(","))]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form west=1,east=-1") from None
    if len(dict(pairs)) < len(pairs):
        raise argparse.ArgumentTypeError(f"'{text}' names a feature twice")
    return dict(pairs)


def _best(text: str) -> tuple[str, float]:
    task, _, score = text.rpartition("=")
    try:
        return task, float(score)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form spread-3=-25.5") from None


def _methods(given: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    methods: dict[str, list[str]] = {}
    for name, *folders in given:
        if not folders:
            raise UserError(f"--method takes a name and then its folders, and '{name}' has none.")
        methods.setdefault(name, []).extend(folders)
    return methods


def _list() -> None:
    import ast
    from typing import get_args

    from lzero_marl.config import PolicyType
    from lzero_marl.entry.catalog import zoo_configs
    from lzero_marl.tasks.registry import examples

    print("Configs:")
    for name, path in zoo_configs().items():
        summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        print(f"  {name:<22} {summary}")
    print(f"Policies:\n  {', '.join(get_args(PolicyType))}\nTasks:")
    for example in examples():
        print(f"  {example}")


def _sweep_ended(errors: Mapping[Any, str]) -> None:
    from lzero_marl.entry.reporting import scores_text

    print(scores_text(errors))
    failed = {folder: error for folder, error in errors.items() if error}
    print(f"{len(errors) - len(failed)} of {len(errors)} trials are finished.")
    if failed:
        print(*(f"{folder} failed: {error}" for folder, error in failed.items()), sep="\n")
        raise SystemExit(1)


def _run(argv: Sequence[str] | None) -> None:
    parser = _parser()
    parsed, rest = parser.parse_known_args(argv)
    arguments = {name: value for name, value in vars(parsed).items() if value is not None}
    command = arguments.pop("command")
    if unknown := [word for word in rest if word.startswith("-") or "settings" not in arguments]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if command == "list":
        return _list()

    from lzero_marl.config.files import parse_settings
    from lzero_marl.entry import adapt, collect, data_info, diagnose, eval_policy, report, sweep, train
    from lzero_marl.entry.diagnosing import diagnosis_text

    if command == "data":
        info = data_info(arguments["path"])
        return print(json.dumps(info) if arguments["json"] else "\n".join(f"{k}: {v:.10g}" for k, v in info.items()))

    if command == "report":
        arguments |= {"methods": _methods(arguments.get("methods", ())), "best": dict(arguments.get("best", ()))}
        return print(f"The report is in {report(**arguments)}")
    if command == "sweep":
        return _sweep_ended(sweep(**arguments))

    # Settings may stand anywhere, also after a flag that takes several words.
    words = arguments["settings"] + rest
    for name in {"tags", "tasks"} & arguments.keys():
        settings = [word for word in arguments[name][1:] if re.match(r"[\w.]+=", word)]
        words, arguments[name] = words + settings, [word for word in arguments[name] if word not in settings]
    arguments["settings"] = parse_settings(words)
    if command == "collect":
        collect(**arguments)
        return None
    if command in ("train", "adapt"):
        return print(f"\nThe run is in {train(**arguments) if command == 'train' else adapt(**arguments)}")
    as_json = arguments.pop("json")
    if command == "diagnose":
        return print((json.dumps if as_json else diagnosis_text)(diagnose(**arguments)))
    result = eval_policy(**arguments)
    if as_json:
        return print(json.dumps(result))
    for task, scores in result["tasks"].items():
        wins = f", win rate {scores['win_rate']:.3f}" if "win_rate" in scores else ""
        wins += f", loss rate {scores['loss_rate']:.3f}" if "loss_rate" in scores else ""
        print(f"{task}: mean return {scores['return_mean']:.3f}{wins} over {len(scores['returns'])} episodes")
        for team, mean in scores.get("team_returns", {}).items():
            print(f"  as {team}: {mean:.3f}")


def main(argv: Sequence[str] | None = None) -> None:
    try:
        _run(argv)
    except (UserError, OSError, FloatingPointError) as error:
        if hasattr(error, "__notes__"):  # from the user's environment, whose traceback they need
            raise
        print(f"lzero-marl: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def train_script(path: str) -> None:
    """Lets a config file run as a script, with the flags of `lzero-marl train`."""
    main(["train", path, *sys.argv[1:]])
