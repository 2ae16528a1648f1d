"""Ends episodes where their steps break off, and makes new ones of what comes after."""

from collections.abc import Iterator, Sequence

import numpy as np

from rl_service.transfer.spool import Spool
from rl_service.transfer.values import is_whole


def split_episodes(spool: Spool, jumps: Sequence[int] = ()) -> Iterator[np.ndarray]:
    """The whole steps. An episode is truncated before any other row, and before each of `jumps`.

    Each rest counts its steps from 0, under an id above all the others.
    """
    order, episode, step, is_cut = _pieces(spool, jumps)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    start = 0
    for rows in spool.batches():
        at = places[start : start + len(rows)]
        start += len(rows)
        rows["episode"], rows["step"] = episode[at], step[at]
        rows["truncated"] |= is_cut[at + 1]
        if len(steps := rows[is_whole(rows)]):
            yield steps


def _pieces(spool: Spool, jumps: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The rows' positions, by episode; and in that order their ids, steps, and the cuts before."""
    episode = spool.gather(lambda rows: rows["episode"])
    order = np.argsort(episode, kind="stable")
    episode, step = episode[order], spool.gather(lambda rows: rows["step"])[order]
    whole = spool.gather(is_whole)[order]
    follows = np.r_[False, (np.diff(episode) == 0) & (np.diff(step) == 1)]
    is_cut = follows & (np.isin(order, jumps) | ~whole | ~np.roll(whole, 1))

    firsts = np.flatnonzero(is_cut | ~follows)
    is_rest = is_cut[firsts] & whole[firsts]
    ids, first_steps = episode[firsts], np.where(is_rest, step[firsts], 0)
    ids[is_rest] = episode[-1] + 1 + order[firsts[is_rest]].argsort().argsort()
    lengths = np.diff(firsts, append=len(order))
    return order, ids.repeat(lengths), step - first_steps.repeat(lengths), np.r_[is_cut, False]
