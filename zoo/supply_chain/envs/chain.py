"""A serial supply chain (Clark and Scarf 1960), and the base-stock rule that is usual for it.

It is an ordinary PettingZoo environment, and uses nothing of lzero-marl.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from PIL import Image, ImageDraw, ImageFont

SITES = ("shop", "depot", "plant")  # each orders from the next, and the plant from a source that never runs out
DAYS, MEAN_DEMAND, LARGEST_ORDER, LEAD_DAYS = 40, 3, 8, 2
HOLDING_COSTS, SHORTAGE_COST = {"shop": 1.0, "depot": 0.5, "plant": 0.25}, 5.0  # of a unit for a day
BASE_STOCK = {"shop": 13, "depot": 11, "plant": 9}
WIDTH, HEIGHT, UNIT = 420, 300, 8  # pixels: of a frame, and of one unit in a bar
BARS = {"stock": "#2a7ab9", "on the way": "#b0b0b0", "owed": "#d1495b"}


@dataclass
class Site:
    stock: int = 2 * MEAN_DEMAND
    owed: int = 0  # to its customer
    asked: int = MEAN_DEMAND  # by its customer, today
    lorries: deque[int] = field(default_factory=lambda: deque([MEAN_DEMAND] * LEAD_DAYS))  # on the way, nearest first


class SupplyChain(ParallelEnv):
    """A site sees its stock, what it owes, what it has ordered and not received, and what it was asked for today.

    It orders 0 to 8 units, and pays for its stock. The shop also pays for each unit that it owes. The last infos have
    `fill_rate`, the share of the demand that was met at once, and `mean_stock`, that of the whole chain.
    """

    def __init__(self) -> None:
        self.metadata, self.render_mode = {"name": "supply_chain", "render_modes": ["rgb_array"]}, "rgb_array"
        self.possible_agents, self._rng = list(SITES), np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, np.inf, (4,))

    def action_space(self, agent: str) -> spaces.Discrete:
        return spaces.Discrete(LARGEST_ORDER + 1)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.agents, self.sites, self.day = list(SITES), [Site() for _ in SITES], 0
        self._demanded = self._met = self._held = 0
        return self._observations(), {name: {} for name in SITES}

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        demand, orders = int(self._rng.poisson(MEAN_DEMAND)), [int(actions[name]) for name in SITES]
        sent = [_serve(site, asked) for site, asked in zip(self.sites, [demand, *orders[:-1]], strict=True)]
        for site, load in zip(self.sites, [*sent[1:], orders[-1]], strict=True):
            site.lorries.append(load)
        shop = self.sites[0]
        self._demanded, self._met = self._demanded + demand, self._met + max(demand - shop.owed, 0)
        self.day, self._held = self.day + 1, self._held + sum(site.stock for site in self.sites)

        rewards = {name: -HOLDING_COSTS[name] * site.stock for name, site in zip(SITES, self.sites, strict=True)}
        rewards["shop"] -= SHORTAGE_COST * shop.owed
        is_over = self.day == DAYS
        info = {"fill_rate": self._met / max(self._demanded, 1), "mean_stock": self._held / DAYS} if is_over else {}
        self.agents = [] if is_over else self.agents
        endings = dict.fromkeys(SITES, False), dict.fromkeys(SITES, is_over)
        return self._observations(), rewards, *endings, {name: dict(info) for name in SITES}

    def render(self) -> np.ndarray:
        """Three bars for each site. Goods flow from the right to the left."""
        image, floor = Image.new("RGB", (WIDTH, HEIGHT), "white"), HEIGHT - 50
        pen, font = ImageDraw.Draw(image), ImageFont.load_default(13)
        pen.text((10, 8), f"day {self.day}   demand {self.sites[0].asked}", "black", font)
        for place, (name, site) in enumerate(zip(SITES, self.sites, strict=True)):
            left, amounts = 25 + place * WIDTH // len(SITES), (site.stock, sum(site.lorries), site.owed)
            for bar, (amount, colour) in enumerate(zip(amounts, BARS.values(), strict=True)):
                x, top = left + 30 * bar, max(floor - UNIT * amount, 50)
                pen.rectangle((x, top, x + 26, floor), colour)
                pen.text((x + 13, top - 3), str(amount), "black", font, anchor="md")
            pen.text((left + 43, floor + 5), name, "black", font, anchor="ma")
        for place, (label, colour) in enumerate(BARS.items()):
            pen.rectangle((70 + 105 * place, HEIGHT - 19, 80 + 105 * place, HEIGHT - 9), colour)
            pen.text((85 + 105 * place, HEIGHT - 14), label, "black", font, anchor="lm")
        return np.asarray(image)

    def _observations(self) -> dict[str, np.ndarray]:
        unsent = [*(site.owed for site in self.sites[1:]), 0]  # what each one's supplier owes it
        return {
            name: np.array([site.stock, site.owed, sum(site.lorries) + waiting, site.asked], np.float32)
            for name, site, waiting in zip(SITES, self.sites, unsent, strict=True)
        }


def _serve(site: Site, asked: int) -> int:
    """A lorry arrives, and then the site sends what it can, the oldest debts first. Returns how much that was."""
    site.stock, site.owed, site.asked = site.stock + site.lorries.popleft(), site.owed + asked, asked
    sent = min(site.stock, site.owed)
    site.stock, site.owed = site.stock - sent, site.owed - sent
    return sent


def base_stock(agent: str, observation: np.ndarray) -> int:
    """Orders up to a fixed level of what it has or awaits, less what it owes."""
    stock, owed, awaited, _ = observation
    return int(np.clip(BASE_STOCK[agent] - (stock + awaited - owed), 0, LARGEST_ORDER))
