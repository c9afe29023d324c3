"""This module judges the source's four claims by the criteria that it registered."""

from collections.abc import Mapping

import pandas as pd

AGREEMENT, REGRET, WORK, TIME, DEEP_WORK = 0.95, 0.02, 0.35, 0.5, 2.0
Row = dict[str, str]


def _verdict(clause: str, needed: str, measured: str, passes: bool, fails: bool) -> Row:
    verdict = "fail" if fails else "pass" if passes else "inconclusive"
    return {"clause": clause, "needed": needed, "measured": measured, "verdict": verdict}


def top_choice(linear: float, one_ply: float) -> Row:
    measured = f"{linear:.3f} against {one_ply:.3f}"
    return _verdict("a", "linear Q's top-1 above d1's, under 0.65", measured, linear < 0.65, linear <= one_ply)


def top_three(recall: float) -> Row:
    return _verdict("b", "linear Q's recall@3 at least 0.95", f"{recall:.3f}", recall >= 0.95, recall < 0.90)


def meets(table: pd.DataFrame) -> pd.Series:
    return (table["agreement"] >= AGREEMENT) & (table["regret"] <= REGRET) & (table["work_ratio"] <= WORK)


def same_decisions(table: pd.DataFrame, clause: str = "c") -> Row:
    """Judge the pruned searches at depth 4. Where they were timed, the claim includes the time."""
    cheap, passing = table["work_ratio"] <= WORK, meets(table)
    near = cheap & (table["agreement"] >= 0.90) & (table["regret"] <= 0.05)
    best = table[next(rows for rows in (passing, near, cheap, ~cheap) if rows.any())].nlargest(1, "agreement").iloc[0]
    needed = f"agreement at least {AGREEMENT}, regret at most {REGRET}, work at most {WORK}"
    measured = f"{best['search']}: {best['agreement']:.3f}, {best['regret']:.4f}, {best['work_ratio']:.3f}"
    if "time_ratio" in table:
        needed, measured = f"{needed}, time at most {TIME}", f"{measured}, {best['time_ratio']:.2f}"
        passing &= table["time_ratio"] <= TIME
    return _verdict(clause, needed, measured, passing.any(), not near.any())


def deeper(table: pd.DataFrame, shallow: Mapping[str, float], clause: str = "d") -> Row:
    """Judge the pruned searches at depth 5. A gain is the regret of the full search at depth 4 less their own."""
    cheap = table[table["work_ratio"] <= DEEP_WORK]
    best = (cheap.nlargest(1, "gain") if len(cheap) else table.nsmallest(1, "work_ratio")).iloc[0]
    measured = (
        f"{best['search']}: {best['regret']:.4f} against {shallow['regret']:.4f}, "
        f"floor {best['gain_floor']:.4f}, work {best['work_ratio']:.2f}"
    )
    passes = (cheap["gain"] > cheap["gain_floor"]).any()
    fails = (cheap["gain"] <= 0).all()
    return _verdict(clause, "pruned d5's regret below d4's, at most twice the work", measured, passes, fails)
