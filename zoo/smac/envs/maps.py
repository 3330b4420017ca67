"""Battle ids, for either engine."""

import re
from typing import NamedTuple

from lzero_marl.errors import UserError

MAX_UNITS = 100
UNITS = ("marine", "marauder", "stalker", "zealot", "zergling", "hydralisk", "medivac", "colossus", "baneling")
SMAX_UNITS = UNITS[:6]
PROTOSS, TERRAN = {"stalker", "zealot", "colossus"}, {"marine", "marauder", "medivac"}  # the rest are zerg
# SMACv2's unit types, in the order of its observations, with the chance of each and those that never make a whole team.
RACES = {
    "protoss": ({"stalker": 0.45, "zealot": 0.45, "colossus": 0.1}, []),
    "terran": ({"marine": 0.45, "marauder": 0.45, "medivac": 0.1}, ["medivac"]),
    "zerg": ({"zergling": 0.45, "hydralisk": 0.45, "baneling": 0.1}, ["baneling"]),
}
MIXES = {  # the types that SMAC can mix on a side, and its name for each mix
    ("stalker", "zealot"): "stalkers_and_zealots",
    ("colossus", "stalker", "zealot"): "colossi_stalkers_zealots",
    ("marauder", "marine", "medivac"): "MMM",
    ("baneling", "zergling"): "bane",
}
ANY_RACE = "any"  # SMAX's own generated teams, of all its units
_LETTERS = {
    "m": "marine",
    "s": "stalker",
    "z": "zealot",
    "c": "colossus",
    "h": "hydralisk",
    "zg": "zergling",
    "sc": "spine crawler",
}
_GROUP = r"(\d{1,3})(zg|sc|[mszch])"
_MMM, _BANES = {"marauder": 2, "marine": 7, "medivac": 1}, {"baneling": 4, "zergling": 20}
_NAMED: dict[str, list[dict[str, int]]] = {
    "MMM": [_MMM],
    "MMM2": [_MMM, {"marauder": 3, "marine": 8, "medivac": 1}],
    "corridor": [{"zealot": 6}, {"zergling": 24}],
    "so_many_baneling": [{"zealot": 7}, {"baneling": 32}],
    "bane_vs_bane": [_BANES],
}
# StarCraft's maps by their time limit: SMAC's, and those that ODIS adds.
_MAPS_BY_LIMIT = {
    60: "3m 4m_vs_5m",
    70: "5m_vs_6m",
    75: "4m",
    80: "6m_vs_7m",
    90: "5m 7m_vs_8m",
    100: "6m so_many_baneling",
    110: "7m",
    120: "8m 9m 10m 8m_vs_9m 1s3z 2s3z",
    130: "1s4z 2s4z",
    140: "9m_vs_10m 1s5z 3s3z 3s4z",
    150: "11m 12m 25m 10m_vs_11m MMM 2s5z 3s5z 4s3z 4s4z 3s_vs_3z 2m_vs_1z 6h_vs_8z",
    160: "11m_vs_12m 10m_vs_12m 13m_vs_15m 4s5z",
    170: "4s6z 3s5z_vs_3s6z",
    180: "27m_vs_30m MMM2 3s6z_vs_3s7z 4s5z_vs_4s6z 1c3s5z",
    200: "4s6z_vs_4s7z 3s_vs_4z 4s_vs_5z bane_vs_bane",
    250: "3s_vs_5z 4s_vs_6z",
    300: "3s_vs_6z 4s_vs_7z 2s_vs_1sc",
    400: "corridor 2c_vs_64zg",
}
TIME_LIMITS = {name: limit for limit, names in _MAPS_BY_LIMIT.items() for name in names.split()}
OTHER_LIMIT, GENERATED_LIMIT = 150, 200


class Battle(NamedTuple):
    map: str
    allies: int
    enemies: int
    units: tuple[str, ...]  # the allies' types, then the enemies'; empty if they are generated
    race: str = ""  # of a generated battle

    @property
    def sides(self) -> tuple[set[str], set[str]]:
        """The types that the allies can have, and the enemies."""
        if self.race:
            kinds = set(SMAX_UNITS if self.race == ANY_RACE else RACES[self.race][0])
            return kinds, kinds
        return set(self.units[: self.allies]), set(self.units[self.allies :])


def parse_battle(name: str) -> Battle:
    text = name.partition(":")[2]
    if match := re.fullmatch(r"(protoss|terran|zerg)_(\d{1,3})_vs_(\d{1,3})", text):
        return _checked(name, Battle(text, int(match[2]), int(match[3]), (), match[1]))
    if match := re.fullmatch(r"smacv2_(\d{1,3})_units", text):
        return _checked(name, Battle(text, int(match[1]), int(match[1]), (), ANY_RACE))
    if text in _NAMED:
        groups = [list(side.items()) for side in _NAMED[text]]
    elif re.fullmatch(rf"({_GROUP}){{1,3}}(_vs_({_GROUP}){{1,3}})?", text):
        found = [re.findall(_GROUP, side) for side in text.split("_vs_")]
        groups = [[(_LETTERS[letter], int(count)) for count, letter in side] for side in found]
    else:
        raise UserError(
            f"Unknown task '{name}'. Maps look like 3m, 5m_vs_6m, 2s3z, 3s5z_vs_3s6z, 6h_vs_8z, 1c3s5z, "
            f"{', '.join(_NAMED)}, protoss_5_vs_5, terran_10_vs_11, zerg_20_vs_23 or smacv2_5_units."
        )
    sides = [[kind for kind, count in side for _ in range(count)] for side in groups]
    return _checked(name, Battle(text, len(sides[0]), len(sides[-1]), (*sides[0], *sides[-1])))


def _checked(name: str, battle: Battle) -> Battle:
    if not 1 <= min(battle.allies, battle.enemies) <= max(battle.allies, battle.enemies) <= MAX_UNITS:
        raise UserError(f"Task '{name}' is impossible: a side has 1 to {MAX_UNITS} units.")
    return battle
