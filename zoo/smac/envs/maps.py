"""Battle ids, for either engine."""

import re
from typing import NamedTuple

from lzero_marl.errors import UserError

MAX_UNITS = 100
UNITS = ("marine", "marauder", "stalker", "zealot", "zergling", "hydralisk", "medivac", "colossus", "baneling")
# SMACv2's unit types, in the order of its observations, with the chance of each and those that never make a whole team.
RACES = {
    "protoss": ({"stalker": 0.45, "zealot": 0.45, "colossus": 0.1}, []),
    "terran": ({"marine": 0.45, "marauder": 0.45, "medivac": 0.1}, ["medivac"]),
    "zerg": ({"zergling": 0.45, "hydralisk": 0.45, "baneling": 0.1}, ["baneling"]),
}
_LETTERS = {"m": "marine", "s": "stalker", "z": "zealot"}
_MIXED = {"MMM": ((2, 7, 1), (2, 7, 1)), "MMM2": ((2, 7, 1), (3, 8, 1))}  # marauders, marines, medivacs


class Battle(NamedTuple):
    map: str
    allies: int
    enemies: int
    units: tuple[str, ...]  # the allies' types, then the enemies'; empty if they are generated
    race: str = ""  # of a generated battle


def parse_battle(name: str) -> Battle:
    text = name.partition(":")[2]
    if text in _MIXED:
        kinds = ("marauder", "marine", "medivac")
        sides = [[kind for kind, count in zip(kinds, side, strict=True) for _ in range(count)] for side in _MIXED[text]]
    elif match := re.fullmatch(r"(protoss|terran|zerg)_(\d{1,3})_vs_(\d{1,3})", text):
        return _checked(name, Battle(text, int(match[2]), int(match[3]), (), match[1]))
    elif re.fullmatch(r"(\d{1,3}m)(_vs_\d{1,3}m)?|(\d{1,3}[sz]){1,2}(_vs_(\d{1,3}[sz]){1,2})?", text):
        groups = [re.findall(r"(\d+)(\w)", side) for side in text.split("_vs_")]
        sides = [[_LETTERS[letter] for count, letter in side for _ in range(int(count))] for side in groups]
    else:
        raise UserError(
            f"Unknown task '{name}'. Maps look like 3m, 5m_vs_6m, 2s3z, 3s5z_vs_3s6z, 3s_vs_5z, MMM, MMM2, "
            "protoss_5_vs_5, terran_10_vs_11 or zerg_20_vs_23."
        )
    return _checked(name, Battle(text, len(sides[0]), len(sides[-1]), (*sides[0], *sides[-1])))


def _checked(name: str, battle: Battle) -> Battle:
    if not 1 <= min(battle.allies, battle.enemies) <= max(battle.allies, battle.enemies) <= MAX_UNITS:
        raise UserError(f"Task '{name}' is impossible: a side has 1 to {MAX_UNITS} units.")
    return battle
