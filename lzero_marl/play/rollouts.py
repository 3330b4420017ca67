"""The episodes that are under way in one `VectorEnv`, and the records that they leave."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lzero_marl.agent.actor import Decision, Player
from lzero_marl.buffer import Record
from lzero_marl.tasks import Seen, TimeStep, VectorEnv

Decide = Callable[[np.ndarray, Seen], Decision]  # for those environments, from what is seen there
SCORED = ("actions", "features", "rewards", "shares")  # all that a record has, unless it is to be whole


@dataclass(eq=False)
class Episode:
    seed: int
    env: int
    phi: np.ndarray  # [D] the reported features, summed so far
    to_draw: int  # more pictures
    actions: list[np.ndarray] = field(default_factory=list)  # [N] at each step
    rows: list[tuple[Record, int]] = field(default_factory=list)  # each step's columns, and its place in them
    pictures: list[Any] = field(default_factory=list)  # before each step and after the last, while it is drawn
    blocked: int | None = None  # agents' steps in which a teammate was in the way, if the task tells
    ended: bool = False
    terminated: bool = False
    info: dict[str, Any] = field(default_factory=dict)  # the latest step's
    record: Record = field(default_factory=Record)  # for whoever plays it to fill in


class Rollouts:
    """All its episodes step together. With `whole`, their records have every column, and else those to score them."""

    def __init__(self, env: VectorEnv, player: Player, whole: bool) -> None:
        self.env, self.player, self._whole = env, player, whole
        self.live: dict[int, Episode] = {}  # by environment
        self._seen: Seen | None = None  # the latest of every environment

    def start(self, envs: Sequence[int], seeds: Sequence[int], pictures: Sequence[int] | None = None) -> list[Episode]:
        places = np.array(envs)
        self._note(places, self.env.reset(places, seeds))
        self.player.reset(places)
        for env, seed, count in zip(envs, seeds, pictures or [0] * len(envs), strict=True):
            self.live[env] = Episode(seed, env, np.zeros(len(self.env.task.features)), count)
            self._draw(self.live[env])
        return [self.live[env] for env in envs]

    def seen(self, envs: np.ndarray) -> Seen:
        assert self._seen is not None
        return self._seen.of(envs)

    def step(self, decide: Decide, envs: Sequence[int] | None = None) -> tuple[list[Episode], TimeStep]:
        """Of these environments, or all that are live. Returns their episodes, which are no longer live if ended."""
        places = np.array(list(self.live) if envs is None else envs)
        seen = self.seen(places)
        decision = decide(places, seen)
        if decision.exact is not None:
            self.env.insist(places, decision.exact)
        columns = decision.columns
        step = self.env.step(places, columns.actions)
        self._note(places, step.seen)
        columns = Record(seen._asdict()).plus(**columns, features=step.phi, rewards=step.rewards, shares=step.shares)
        columns.update(terminations=step.terminated, truncations=step.truncated)
        if self.env.options.shaping:
            nothing = np.zeros(step.shares.shape[1])
            columns["shaping"] = np.array([info.get("shaping", nothing) for info in step.info], np.float32)
        columns = columns if self._whole else columns.only(SCORED)
        episodes = [self.live[env] for env in places.tolist()]
        for i, (episode, info, ended) in enumerate(zip(episodes, step.info, step.ended.tolist(), strict=True)):
            episode.rows.append((columns, i))
            episode.actions.append(columns["actions"][i])
            episode.phi += step.phi[i]
            episode.info = info
            if "blocked" in info:
                episode.blocked = (episode.blocked or 0) + info["blocked"]
            if ended or info.get("dropped"):
                episode.ended, episode.terminated = True, not step.truncated[i].any()
                del self.live[episode.env]
            if episode.to_draw:
                self._draw(episode)
        return episodes, step

    def record(self, episode: Episode, first: int = 0) -> Record:
        """Its `rows` from the `first` on, with its latest observation as the final one."""
        rows, final = episode.rows[first:], Record()
        if self._whole:
            envs = np.array([episode.env])
            final = Record((seen := self.seen(envs))._asdict()).plus(**self.player.view(envs, seen))
        record = Record(steps=np.arange(len(rows), -1, -1, dtype=np.int32))
        record["terminated"] = np.full(len(rows) + 1, episode.terminated)
        for name, like in rows[0][0].items():
            last = final[name][0] if name in final else np.zeros(like.shape[1:], like.dtype)
            record[name] = np.array([*(columns[name][i] for columns, i in rows), last])
        return record.plus(reward=record.features @ self.env.task.weights)

    def _note(self, envs: np.ndarray, seen: Seen) -> None:
        if self._seen is None:
            self._seen = Seen(*(np.zeros((self.env.count, *column.shape[1:]), column.dtype) for column in seen))
        for whole, part in zip(self._seen, seen, strict=True):
            whole[envs] = part

    def _draw(self, episode: Episode) -> None:
        """A replay is not worth a run."""
        try:
            picture = self.env.render(episode.env) if episode.to_draw else None
        except TimeoutError:
            raise
        except Exception as error:
            warnings.warn(f"{self.env.task.name} cannot be drawn: {type(error).__name__}: {error}", stacklevel=1)
            picture = None
        episode.to_draw = 0 if picture is None else episode.to_draw - 1
        episode.pictures += [] if picture is None else [picture]
