"""A project's first files: a description of its model, and a configuration that checks it."""

from __future__ import annotations

import glob
import json
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from starfree.api.inspection import conventions_table
from starfree.api.results import Result
from starfree.base.errors import InputError
from starfree.base.files import File, check_outputs, write_atomically
from starfree.checks.config import FILE
from starfree.extract.run.folders import TOKENIZER, beside, model_at
from starfree.operands import is_inline, parsed, with_leaves
from starfree.sources import Options, Request


@dataclass(frozen=True, kw_only=True)
class Initialised(Result):
    files: tuple[str, ...]
    advice: str
    conventions: tuple[dict[str, str], ...] = ()  # as in `Inspection`, if a description was written

    def __str__(self) -> str:
        settled = ["settled:", conventions_table(self.conventions)] if self.conventions else []
        return "\n".join([*(f"wrote {file}" for file in self.files), *settled, self.advice])


_DESCRIPTION = """\
# What the tokens of this model mean. Check every line: a verdict is about the model as it is described here.
# Token ids that frame each word (BOS, CLS, EOS) go in prefix = [...] or suffix = [...], and not under [tokens].
{}
# These were settled from the graph. To change one, set its key above the line [tokens].
{}"""
_CONFIGURATION = """\
timeout = 60      # seconds for each model
unknown = "fail"  # or "allow": whether a check that is neither proved nor refuted fails the build

# Each check has one property, such as equiv, implies, implied_by, empty, label, class, compression or robust.
[[check]]
name = "{name}"
models = {models}
{property}
"""


def init_project(model: File, spec: str | None = None, config: File = FILE, **options: Unpack[Options]) -> Initialised:
    """Write a description for `model` unless it has one, and a `config` that checks it against `spec`.

    No file is ever replaced.
    """
    from starfree.extract.run.description import METADATA_KEY, sidecar_of
    from starfree.extract.run.draft import draft_runner
    from starfree.extract.run.read import read_model

    path, config, texts = model_at(Path(model)), Path(config), dict[Path, str]()
    proto, sidecar, given = read_model(path, outline=True)[0], sidecar_of(path), dict(options.get("overrides") or {})
    if options.get("description"):
        raise InputError("init writes the description beside the model", "Leave out --description.")
    if os.path.realpath(config) == os.path.realpath(sidecar):
        raise InputError(f"{config} is where the description of {path} goes", "Choose another file with --config.")
    advice, settled = "Now run `starfree check`.", tuple[dict[str, str], ...]()
    reads_text = "tokens" not in given and beside(path, TOKENIZER) is not None
    if not (sidecar.exists() or reads_text or any(entry.key == METADATA_KEY for entry in proto.metadata_props)):
        runner = draft_runner(read_model(path)[0], str(path), given)
        drafted, settled = runner.description.to_toml(), tuple(each._asdict() for each in runner.conventions())
        comments = "".join(f"# {line}\n" for line in conventions_table(settled).splitlines())
        texts[sidecar], options["overrides"] = _DESCRIPTION.format(drafted, comments), tomllib.loads(drafted)
        if "tokens" not in given:
            advice = f"Name the symbols in {sidecar}, and check its other lines. Then run `starfree check`."
    elif given:
        raise InputError(f"{path} has a description already", "Edit that, and leave out the flags that describe it.")
    if sidecar not in texts or "tokens" in given:  # until the symbols have names, the specification cannot be read
        found = Request(options, may_tag=not spec).languages(path, *filter(None, [spec]))[0]
        reads_text = found.alphabet.splitter is not None
    if not config.exists():
        texts[config] = _configuration(path, spec, config.parent, reads_text)
    elif not texts or spec:
        raise InputError(f"{config} exists already", "Add a [[check]] to it by hand.")
    check_outputs(texts)
    for file, text in texts.items():
        write_atomically(file, text)
    return Initialised(files=tuple(map(str, texts)), advice=advice, conventions=settled)


def _configuration(model: Path, spec: str | None, root: Path, reads_text: bool) -> str:
    def string(text: str) -> str:
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

    def relative(path: File) -> str:
        return Path(os.path.relpath(path, root)).as_posix()

    if spec:
        located = with_leaves(parsed(spec), lambda each: each if is_inline(each) else relative(each))
        name, line = "specification", f"equiv = {string(str(located))}"
    elif reads_text:
        name = "names do not matter"
        line = 'same_label = true  # or: label = "POSITIVE"\non = "text:{Ann,Omar,Wei} said that the food was good"'
    else:
        name, line = "star-free", 'class = "star-free"  # or, for instance: equiv = "ltl:G(a -> F b)"'
    return _CONFIGURATION.format(name=name, models=string(glob.escape(relative(model))), property=line)
