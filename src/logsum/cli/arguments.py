"""This module defines the commands and their options. An option's name is that of the Python function's argument."""

import argparse
from typing import Any

import logsum
from logsum.cli import drop7
from logsum.examples import EXAMPLES


class _Named(argparse.Action):
    """This action gathers NAME=TEXT pairs into a dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        name, _, text = values.partition("=")
        gathered = getattr(namespace, self.dest) or {}
        if (
            not name.strip()
            or not text.strip()
            or text.startswith("=")
            or name[-1] in "<>!"
            or name.strip() in gathered
        ):
            parser.error(f'{option_string} takes {self.metavar}, with a new name each time, not "{values}"')
        setattr(namespace, self.dest, gathered | {name.strip(): text.strip()})


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _named_after_itself(text: str) -> str:
    return text if "=" in text else f"{text}={text}"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="logsum",
        description="Dynamic discrete choice models, of whole day plans or given as tables, estimated exactly.",
        epilog="Exit status: 0 done, 2 bad input, 3 no estimate, calibration or equilibrium.",
    )
    parser.add_argument("--version", action="version", version=f"logsum {logsum.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_example(commands)
    _on_model(commands, "check", "check the model and its data, and match diaries to plans").set_defaults(strict=True)
    _on_model(commands, "score", "compute the exact log-likelihood, its gradient and each person's logsum")
    _add_estimate(_on_model(commands, "estimate", "find maximum-likelihood estimates and their standard errors"))
    _add_seed(simulate := _on_model(commands, "simulate", "draw a day, or a path, for each person"))
    simulate.add_argument("--parquet", action="store_true", help="write the table as Parquet, not CSV")
    _add_solve(_on_model(commands, "solve", "find a table model's values, policy, flows and long run"))
    _add_validate(_on_model(commands, "validate", "set the diaries beside what the model expects", "validation"))
    about = "find how travel responds to times and costs, and to closing a mode"
    _add_elasticities(_on_model(commands, "elasticities", about, "elasticities"))
    compare = _command(commands, "compare", "set estimates side by side, and test one against another", "comparison")
    compare.add_argument("estimates", nargs="+", metavar="RESULTS", help="results.json files, or their folders")
    compare.add_argument("--names", nargs="+", metavar="NAME", help="default: from their paths")
    _on_model(commands, "calibrate", "move some parameters until the model meets its targets", "calibration")
    about = "find the travel times that the model's trips give back once assigned"
    _add_equilibrium(_on_model(commands, "equilibrium", about, "equilibrium"))
    _add_welfare(_command(commands, "welfare", "put a scenario's effect on everyone in money", "welfare"))
    _add_exports(commands.add_parser("export", help="write demand for a traffic model"))
    study = _command(commands, "study", "measure the estimators' errors on simulated data")
    study.add_argument("design", metavar="STUDY", help="a study file, or a folder with a study.toml")
    study.add_argument("--threads", type=int, metavar="N", help="worker processes (default: one a core)")
    _add_scheduler(study)
    drop7.add_commands(commands)
    return parser


def _command(commands: Any, name: str, summary: str, out: str = "results") -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    command.add_argument("--out", default=out, metavar="DIR", help=f"where to write (default: {out})")
    return command


def _on_model(commands: Any, name: str, summary: str, out: str = "results") -> argparse.ArgumentParser:
    command = _command(commands, name, summary, out)
    command.add_argument("model", metavar="MODEL", help="a model file, or a folder with a model.toml")
    _add_params(command)
    return command


def _add_params(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--params", metavar="FILE", help="a results.json for the free parameters, or a JSON object of name to value"
    )
    command.add_argument("--threads", type=int, metavar="N", help="default: every core")
    _add_scheduler(command)
    if command.prog.endswith(" solve"):  # only day plans have zones
        return
    about = "fitted solves a sample of the zones, for large regions, and measures the error (default: exact)"
    command.add_argument("--values", choices=["exact", "fitted"], default="exact", help=about)
    about = "zones to fit values at (default: as many as the tolerance needs; 32 for the fitted proposal)"
    command.add_argument("--landmarks", type=int, metavar="N", help=about)
    about = "of fitted values (default: 0.01 of a total, or 0.2 standard errors of an estimate)"
    command.add_argument("--tolerance", type=float, metavar="ERROR", help=about)


def _add_scheduler(command: argparse.ArgumentParser) -> None:
    command.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to work on")


def _add_seed(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=int, default=0, metavar="S", help="of the draws (default: 0)")


def _add_by(command: argparse.ArgumentParser) -> None:
    about = "also by this person column; income:4 cuts one into 4 classes. May be repeated"
    command.add_argument("--by", action="append", default=[], metavar="COLUMN", help=about)


def _add_example(commands: Any) -> None:
    example = commands.add_parser("example", help="write a ready model folder, with observations")
    example.add_argument("name", metavar="NAME", help="; ".join(f"{name}: {about}" for name, about in EXAMPLES.items()))
    example.add_argument("folder", metavar="DIR")
    example.add_argument("--persons", type=int, metavar="N", help="for any but smallnet and town")
    example.add_argument("--zones", type=int, metavar="Z", help="for a synthetic city")
    example.add_argument("--step", type=int, metavar="MINUTES", help="for a synthetic city")
    example.add_argument("--seed", type=int, default=1, metavar="S", help="default: 1")


def _add_estimate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--method", choices=["exact", "sa", "rl"], default="exact", help="sa and rl sample plans")
    add("--draws", type=int, default=50, metavar="N", help="plans a person, for sa and rl (default: 50)")
    add("--temperature", type=float, default=1.0, metavar="T", help="of those draws (default: 1)")
    add("--proposal", choices=["adaptive", "fixed", "fitted"], default="adaptive", help="default: adaptive")
    about = "for the fitted proposal: exploring decisions expected in a plan (default: 0.05)"
    add("--floor", type=float, metavar="GAMMA", help=about)
    _add_seed(command)
    about = "auto takes standard errors from drawn plans, to within 2%%, where exact ones would be slow"
    add("--hessian", choices=["auto", "exact"], default="auto", help=about)
    add("--starts", type=int, metavar="N", help="starts to try, for a likelihood with several maxima")
    add("--max-steps", type=int, default=200, metavar="N", help="Newton steps (default: 200)")
    add("--profile", action="append", default=[], metavar="NAME", help="add this parameter's profile log-likelihood")


def _add_solve(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--goal", dest="goals", action="append", default=[], metavar="STATE", help="also for this goal. May be repeated"
    )
    add("--against", metavar="COLUMN", help="of the states, to plot against (default: their first numeric one)")


def _add_validate(command: argparse.ArgumentParser) -> None:
    _add_by(command)
    add = command.add_argument
    add("--length", default="time", metavar="FORMULA", help="a trip's length, such as skim.km (default: time)")
    add("--holdout", type=float, default=0.2, metavar="SHARE", help="to score at a fit without them (default: 0.2)")
    _add_seed(command)


def _add_elasticities(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    about = "what to vary, such as skim.fare, modes.bus.time or a name under [define]. May be repeated"
    add("--to", action="append", metavar="NAME", help=f"{about} (default: each mode's time, and the utilities' skims)")
    about = "a mode to close. May be repeated (default: each, without --to)"
    add("--close", action="append", metavar="MODE", help=about)
    add("--length", metavar="FORMULA", help="a trip's distance (default: the skim named like one, or else time)")
    add("--change", type=float, default=0.1, metavar="SHARE", help="of each variable, up and down (default: 0.1)")


def _add_equilibrium(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    about = "the mean relative difference between times in and out, and the assignment's gap (default: 0.001)"
    add("--gap", type=float, default=1e-3, metavar="SHARE", help=about)
    add("--max-loops", type=int, default=50, metavar="N", help="before it gives up (default: 50)")
    about = "your own assignment, which is given an OMX file of trips to read, and the path of the skims to write"
    add("--supply", metavar="COMMAND", help=about)


def _add_welfare(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("base", metavar="BASE", help="a model file, or a folder with a model.toml")
    add("scenario", metavar="SCENARIO", help="another, or a file with only what differs")
    add("--money", required=True, metavar="FORMULA", help="the utility of paying one unit, such as b_cost")
    _add_params(command)
    _add_by(command)
    add(
        "--total",
        dest="totals",
        action=_Named,
        metavar="NAME=FORMULA",
        help="the expected sum of a trip or choice formula",
    )
    add("--ratio", dest="ratios", action=_Named, metavar="NAME=FORMULA", help="a formula of the parameters")


def _add_agents(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--repeats", type=int, default=1, metavar="N", help="agents a person, who share the weight (default: 1)")
    add("--scale", type=float, metavar="SHARE", help="instead, about weight times SHARE agents a person")
    _add_seed(command)


def _add_exports(export: argparse.ArgumentParser) -> None:
    formats = export.add_subparsers(dest="format", required=True, metavar="FORMAT")
    omx = _on_model(formats, "omx", "exact expected trips between zones, by mode and period", "export")
    about = "a period and when it begins (default: the model's). May be repeated"
    omx.add_argument("--period", dest="periods", action=_Named, metavar="NAME=HH:MM", help=about)
    _add_by(omx)
    omx.add_argument("--purposes", action="store_true", help="also by the activity that trips lead to")
    about = "persons a vehicle, which adds matrices of vehicles. May be repeated"
    omx.add_argument("--occupancy", action=_Named, metavar="MODE=PERSONS", help=about)
    _add_agents(_on_model(formats, "tables", "simulated tours and trips, with ActivitySim's columns", "export"))
    matsim = _on_model(formats, "matsim", "simulated days as MATSim plans", "export")
    _add_agents(matsim)
    add = matsim.add_argument
    add("--crs", metavar="NAME", help="the coordinate system of the zones' x and y, such as EPSG:3006")
    add("--to-crs", metavar="NAME", help="the one to write (default: the same if it is in metres, or else a UTM zone)")
    add("--unit", choices=["m", "km", "ft", "mi"], help="of x and y (default: their system's, or metres)")
    about = "the radius that places are spread over, or a zone column of those (default: half way to the next zone)"
    add("--spread", type=_number_or_name, metavar="METRES", help=about)
    about = "a person column to give each agent. May be repeated"
    add(
        "--attribute",
        dest="attributes",
        action=_Named,
        type=_named_after_itself,
        default={},
        metavar="[NAME=]COLUMN",
        help=about,
    )
    add(
        "--mode",
        dest="modes",
        action=_Named,
        metavar="MODE=NAME",
        help="its name in MATSim, as in bus=pt. May be repeated",
    )
