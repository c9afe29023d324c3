"""Arguments in, exit status out: 0 done, 2 bad input, 3 no estimate."""

import argparse
import gc
import logging
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import logsum
from logsum.cli import drop7
from logsum.core.errors import InputError, NoEstimateError
from logsum.examples import EXAMPLES


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="logsum",
        description="Dynamic discrete choice models, of whole day plans or given as tables, estimated exactly.",
        epilog="Exit status: 0 done, 2 bad input, 3 no estimate.",
    )
    parser.add_argument("--version", action="version", version=f"logsum {logsum.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    example = commands.add_parser("example", help="write a ready model folder, with observations")
    example.add_argument("name", metavar="NAME", help="; ".join(f"{name}: {about}" for name, about in EXAMPLES.items()))
    example.add_argument("folder", metavar="DIR")
    example.add_argument("--persons", type=int, metavar="N", help="for any but smallnet and town")
    example.add_argument("--zones", type=int, metavar="Z", help="for a synthetic city")
    example.add_argument("--step", type=int, metavar="MINUTES", help="for a synthetic city")
    example.add_argument("--seed", type=int, default=1, metavar="S", help="default: 1")

    def on_model(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.add_argument("model", metavar="MODEL", help="a model file, or a folder with a model.toml")
        command.add_argument("--out", default="results", metavar="DIR", help="where to write (default: results)")
        command.add_argument("--params", metavar="FILE", help="a results.json, or a JSON object of name to value")
        command.add_argument("--threads", type=int, metavar="N", help="default: every core")
        return command

    on_model("check", "check the model and its data, and match diaries to plans").set_defaults(strict=True)
    on_model("score", "compute the exact log-likelihood, its gradient and each person's logsum")
    estimate = on_model("estimate", "find maximum-likelihood estimates and their standard errors")
    estimate.add_argument("--method", choices=["exact", "sa", "rl"], default="exact", help="sa and rl sample plans")
    estimate.add_argument(
        "--draws", type=int, default=50, metavar="N", help="plans a person, for sa and rl (default: 50)"
    )
    estimate.add_argument("--temperature", type=float, default=1.0, metavar="T", help="of those draws (default: 1)")
    estimate.add_argument(
        "--proposal", choices=["adaptive", "fixed", "fitted"], default="adaptive", help="default: adaptive"
    )
    estimate.add_argument(
        "--floor", type=float, metavar="GAMMA", help="for the fitted proposal: exploring decisions expected in a plan"
    )
    estimate.add_argument("--seed", type=int, default=0, metavar="S", help="of those draws (default: 0)")
    estimate.add_argument(
        "--hessian",
        choices=["auto", "exact"],
        default="auto",
        help="auto takes standard errors from drawn plans, to within 2%%, where exact ones would be slow",
    )
    estimate.add_argument("--max-steps", type=int, default=200, metavar="N", help="Newton steps (default: 200)")
    simulate = on_model("simulate", "draw a day, or a path, for each person")
    simulate.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
    study = commands.add_parser("study", help="measure the estimators' errors on simulated data")
    study.add_argument("design", metavar="STUDY", help="a study file, or a folder with a study.toml")
    study.add_argument("--out", default="results", metavar="DIR", help="where to write (default: results)")
    study.add_argument("--threads", type=int, metavar="N", help="worker processes (default: one a core)")
    drop7.add_commands(commands)
    return parser


def _run(command: str, arguments: dict[str, Any]) -> str:
    result = getattr(logsum, command)(**arguments)
    return f"Wrote {result}" if command == "example" else f"{result}\nWrote its files in {arguments['out']}"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command = arguments.pop("command")
    logging.basicConfig(format="%(message)s")
    try:
        report = drop7.run(**arguments) if command == "drop7" else _run(command, arguments)
    except (InputError, NoEstimateError) as error:
        print(f"logsum {command}: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    except MemoryError:
        print(f"logsum {command}: out of memory. Try fewer --threads, or a longer step.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted." + " Run the same command to resume." * (command in ("estimate", "study")), file=sys.stderr)
        return 130
    print(report)
    return 0


def run() -> NoReturn:
    # Importing pandas and Numba makes many objects that live to the end. Searching them for cycles, then and at
    # exit, would be a fifth of a short command's time.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)
