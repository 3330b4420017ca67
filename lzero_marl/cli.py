"""The `lzero-marl` command. Each command imports what it needs, so that `--help` is instant."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lzero_marl.arguments import command_parser
from lzero_marl.errors import UserError


def _methods(given: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    methods: dict[str, list[str]] = {}
    for name, *folders in given:
        if not folders:
            raise UserError(f"--method takes a name and then its folders, and '{name}' has none.")
        methods.setdefault(name, []).extend(folders)
    return methods


def _partners(given: Sequence[tuple[str, str]]) -> dict[str, str]:
    if len(dict(given)) < len(given):
        raise UserError("--partner names an agent twice.")
    return dict(given)


def _score_lines(tasks: Mapping[str, Any]) -> Iterator[str]:
    from lzero_marl.config.parsing import TAKEN_NAMES
    from lzero_marl.runs.scores import cut_note

    for task, scores in tasks.items():
        wins = f", win rate {scores['win_rate']:.3f}" if "win_rate" in scores else ""
        wins += f", loss rate {scores['loss_rate']:.3f}" if "loss_rate" in scores else ""
        yield f"{task}: mean return {scores['return_mean']:.3f}{wins} over {len(scores['returns'])} episodes"
        if scores.get("centralised"):
            yield f"  centralised, using the simulator for {scores['simulator_steps']:,} steps in all"
        if note := cut_note(scores):
            yield f"  {note}"
        yield from (f"  as {team}: {mean:.3f}" for team, mean in scores.get("team_returns", {}).items())
        yield from (f"  {name}: {mean:.4g}" for name, mean in scores.items() if name not in TAKEN_NAMES)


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
    parser = command_parser()
    parsed, rest = parser.parse_known_args(argv)
    arguments = {name: value for name, value in vars(parsed).items() if value is not None}
    command = arguments.pop("command")
    if unknown := [word for word in rest if word.startswith("-") or "settings" not in arguments]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if command == "list":
        return _list()

    from lzero_marl.config.files import parse_settings
    from lzero_marl.entry import adapt, check, collect, data_info, diagnose, eval_policy, report, sweep, train
    from lzero_marl.entry.checking import check_text
    from lzero_marl.entry.diagnosing import diagnosis_text

    if command == "data":
        info = data_info(arguments["path"])
        return print(json.dumps(info) if arguments["json"] else "\n".join(f"{k}: {v:.10g}" for k, v in info.items()))

    if command == "report":
        arguments |= {"methods": _methods(arguments.get("methods", ())), "best": dict(arguments.get("best", ()))}
        arguments["cross_play"] = "cross_play" in arguments and (arguments["cross_play"] or True)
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
    if command == "check":
        print((json.dumps if as_json else check_text)(checked := check(**arguments)))
        if any(found["difference"] for found in checked["tasks"].values()):
            raise SystemExit(1)
        return None
    if command == "diagnose":
        return print((json.dumps if as_json else diagnosis_text)(diagnose(**arguments)))
    arguments["partners"] = _partners(arguments.get("partners", ()))
    result = eval_policy(**arguments)
    print(json.dumps(result) if as_json else "\n".join(_score_lines(result["tasks"])))
    return None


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
