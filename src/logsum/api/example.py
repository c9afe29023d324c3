"""This is the function behind `logsum example`."""

import tempfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from logsum import examples
from logsum.api.commands import simulate
from logsum.core.errors import InputError, suggestion
from logsum.io.output import write_files
from logsum.run.progress import log

_STUDIES = {  # the model, and the study files
    "study": ("smallnet", {name: name for name in ("study.toml", "laws.toml", "coverage.toml")}),
    "study-grid": ("grid", {"study.toml": "study-grid.toml"}),
    "study-trellis": ("trellis", {"study.toml": "study-trellis.toml"}),
    "study-floor": ("studies/errands", {"study.toml": "study-floor.toml"}),
}


def example(
    name: str,
    folder: str | PathLike[str],
    *,
    persons: int | None = None,
    zones: int | None = None,
    step: int | None = None,
    seed: int = 1,
) -> Path:
    """Write a ready model folder. Files that differ are never overwritten.

    Synthetic examples come in any size, with observations simulated at the model file's values. "region" and "large"
    have none at their full size, where that would take hours.

    Parameters
    ----------
    name : str
        The example, such as "smallnet", "tutorial", "city" or "bus". `logsum example --help` lists them all.
    folder : path
        The folder to write in.
    persons : int, optional
        The number of persons, for a synthetic example.
    zones, step : int, optional
        The number of zones and the minutes in a step, for a synthetic city or region.
    seed : int, default 1
        The seed of a synthetic example's data.

    Returns
    -------
    Path
        The model file, or the study file.

    Examples
    --------
    >>> logsum.example("smallnet", "demo").as_posix()
    'demo/model.toml'
    """
    if name not in examples.EXAMPLES:
        raise InputError(f'there is no example "{name}".{suggestion(name, examples.EXAMPLES)}')
    sizes = {key: size for key, size in {"persons": persons, "zones": zones, "step": step}.items() if size is not None}
    model, studies = _STUDIES.get(name, (name, {}))
    stored = (root := Path(examples.__file__).parent) / model
    if not stored.is_dir():
        files = _synthetic(model, sizes, seed)
    elif sizes:
        raise InputError(f"the example {name} has one size. For others, use grid, city or metro.")
    else:
        files = {path.name: path.read_bytes() for path in sorted(stored.iterdir())}
    files |= {target: (root / "studies" / source).read_bytes() for target, source in studies.items()}
    write_files(Path(folder), files, protected=[Path(folder) / name for name in files])
    return Path(folder) / ("study.toml" if studies else "model.toml")


def _synthetic(name: str, sizes: dict[str, Any], seed: int) -> dict[str, Any]:
    from logsum.examples.city import PRESETS, city_files
    from logsum.examples.regions import REGIONS, region_files, takes_long
    from logsum.examples.tables import GENERATORS
    from logsum.examples.tutorial import TOWN, tutorial_files

    if seed < 0 or min(sizes.values(), default=1) < 1:
        raise InputError("persons, zones and step must be 1 or more, and the seed 0 or more.")
    if name in PRESETS:
        files = city_files(replace(PRESETS[name], **sizes), seed)
    elif name == "tutorial":
        files = tutorial_files(replace(TOWN, **sizes), seed)
    elif name in REGIONS:
        region = replace(REGIONS[name], **sizes)
        files = region_files(region, seed)
        if takes_long(region):
            log.warning(
                "It has no trips.csv, because simulating this many persons and zones can take hours. Forecasts need "
                "none. To make it, run `logsum simulate DIR --out DIR`, or ask for fewer --persons or --zones."
            )
            return files
    elif sizes.keys() <= {"persons"}:
        generate, persons = GENERATORS[name]
        files = generate(sizes.get("persons", persons), seed)
    else:
        raise InputError(f"the example {name} has no zones and no step.")
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch), files)
        return files | simulate(scratch, seed=seed).files()
