"""Runs a page of the docs from top to bottom, as a reader would.

`sh` blocks run their `logsum` commands. `python` blocks run in one namespace. A `toml` block whose first line names a
file is saved as that file, and so is a plain block after a line that ends in `NAME.csv` and a colon. A `text`
block must be part of what the last block printed.
"""

import contextlib
import io
import re
import shlex
from pathlib import Path

from logsum.cli.main import main

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)


def follow(page):
    """In the current folder. Returns the blocks and lines that it could not run."""
    names, printed, left = {}, io.StringIO(), []
    tables = re.findall(r"`(\S+\.csv)`:\n\n```\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)
    for name, text in tables:
        Path(name).write_text(text)
    for language, text in blocks(page):
        if language == "text":
            assert text.strip() in printed.getvalue()
            continue
        with contextlib.redirect_stdout(printed := io.StringIO()):
            if language == "python":
                exec(text, names)
            elif language == "toml" and (path := re.match(r"# (\S+\.toml)\n", text)):
                Path(path[1]).write_text(text)
            elif language == "sh":
                for line in re.split(r"\n| && ", text.replace("\\\n", " ").strip()):
                    program, *arguments = shlex.split(line, comments=True)
                    if Path(program).name == "logsum":
                        assert main(arguments) == 0, line
                    else:
                        left.append((language, line))
            elif text not in dict(tables).values():
                left.append((language, text))
    return left
