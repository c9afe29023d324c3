"""This module reads [classes] and [random], and makes the plain model that each class has.

Formulas hold `latent` and the random terms as variables, which no solver knows. `in_class` writes a class's name into
them, and turns each random term into something that a solver does know, such as a column of the persons.
"""

import keyword
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from logsum.core.errors import Faults, InputError
from logsum.core.formula.kinds import Text, require_number
from logsum.core.formula.parse import Formulas
from logsum.core.formula.text import text_code
from logsum.core.formula.tree import ZERO, Node, Term, apply, parameter, text, variable, variables, walk
from logsum.core.section import Section

LATENT = "latent"
MOST_CLASSES = MOST_TERMS = 50
_NOT_FORMULAS = ("sources", "parameters", "reader", "mixture")  # fields of a model


@dataclass(frozen=True)
class Mixture:
    """This describes what differs between persons and is not observed."""

    classes: dict[str, Node]  # each one's utility of membership. Without [classes] there is one, named ""
    terms: tuple[str, ...]
    panel: str | None = None  # the persons' column; by default each is alone
    whole: Any = field(default=None, repr=False)  # the model, where this belongs to a `stand_in` for it

    @property
    def has_classes(self) -> bool:
        return "" not in self.classes

    @property
    def names(self) -> list[str]:
        """List the variables that formulas may read."""
        return [LATENT] * self.has_classes + list(self.terms)

    @property
    def written(self) -> str:
        """Name the tables that the model file has, for messages."""
        return " and ".join(["[classes]"] * self.has_classes + ["[random]"] * bool(self.terms))

    @property
    def texts(self) -> dict[str, Text]:
        """Return what `require_number` must know of `latent`."""
        digits = [name.isdecimal() for name in self.classes]
        about = Text("latent is the name of a class", list(self.classes), any(digits), all(digits))
        return {LATENT: about} if self.has_classes else {}

    def memberships(self) -> dict[str, Node]:
        """Return the utilities of membership, by the key that each was written under."""
        return {f"classes.{name}": node for name, node in self.classes.items() if name}

    def formulas(self) -> Iterator[tuple[str, Node]]:
        """Yield the formulas whose columns a model must read, beside those of its own."""
        yield from self.memberships().items()
        for name in self.classes if self.whole else ():
            yield from in_class(self.whole, name, {term: parameter(term) for term in self.terms}).formulas()

    def scales(self, spec: Any) -> list[tuple[str, Node, Node]]:
        """List the `scales` of the model `spec` in each class, but for those that read a random term."""
        terms = {term: variable(term) for term in self.terms}
        found = {
            name: [s for s in in_class(spec, name, terms).scales() if not variables(*s[1:])] for name in self.classes
        }
        shared = [scale for scale in next(iter(found.values())) if all(scale in own for own in found.values())]
        others = ((name, scale) for name, own in found.items() for scale in own if scale not in shared)
        return shared + [(f"{label}, in the class {name}", *rest) for name, (label, *rest) in others]

    def check_names(self, formulas: Iterable[tuple[str, Node]], faults: Faults) -> None:
        """Refuse a comparison of `latent` with what is no class, and arithmetic on it."""
        for where, node in formulas if self.has_classes else ():
            with faults.catch(where):
                for part in walk(node):
                    if variable(LATENT) in part.args and set(variables(part)) == {LATENT}:
                        require_number(part if part.op != "if" else part.args[0], self.texts.get)
                    elif part is node == variable(LATENT):
                        require_number(part, self.texts.get)


def unobserved_names(top: Section, vocabulary: Collection[str]) -> list[str]:
    """Return the variables that a model file's [classes] and [random] add to those of `vocabulary`."""
    classes, random = top.section("classes"), top.section("random")
    for table, most in ((classes, MOST_CLASSES), (random, MOST_TERMS)):
        if len(table.content) > most:
            raise InputError(f"{table.path}: there are {len(table.content):,}, and the most is {most}.")
    taken = {LATENT, *(name.removesuffix(".*") for name in vocabulary)}
    names = [LATENT] * bool(classes.content)
    for name in random:
        if random.content[name] != "normal":
            hint = " Build other distributions from it, as in exp(mean + spread * z)."
            random.fault(name, f'must be "normal", not {random.content[name]!r}.{hint}')
        if name in taken or keyword.iskeyword(name):
            random.fault(name, f'formulas already use the name "{name}". Choose another.')
        elif not str(name).isidentifier():
            random.fault(name, "a name takes letters, digits and _, and no digit first.")
        else:
            names.append(name)
    return names


def read_mixture(top: Section, formulas: Formulas, panel: str | None = None) -> Mixture | None:
    """Read [classes] and [random]. Return None for a model that has neither."""
    if not formulas.unobserved:
        return None
    table, classes, codes = top.section("classes"), {}, dict[float, str]()
    for name in table:
        classes[name] = formulas.expression(table, name, ["person.*"]) or ZERO
        if unobserved := [own for own in variables(classes[name]) if own in formulas.unobserved]:
            table.fault(name, f"{unobserved[0]} cannot be read here. A membership reads person.* and parameters.")
        if not (isinstance(name, str) and name):
            table.fault(name, "a class's name must be text, and not empty.")
        elif (other := codes.setdefault(text_code(name), name)) != name:
            table.fault(name, f'formulas cannot tell this name from "{other}".')
    return Mixture(classes or {"": ZERO}, tuple(name for name in formulas.unobserved if name != LATENT), panel)


def column_of(term: str) -> str:
    """Return the variable of the persons' column that holds a random term. No user can write that name."""
    return f"person.{term} (random)"


def in_class[AnySpec](spec: AnySpec, name: str, terms: Mapping[str, Node]) -> AnySpec:
    """Return the plain model of one class, with `terms` in place of the random terms. It keeps every parameter."""
    known = {LATENT: text(name), **terms} if name else terms

    def changed(item: Any) -> Any:
        if isinstance(item, Node):
            return _folded(item, known)
        if isinstance(item, tuple):
            kept = (new for new in map(changed, item) if not (isinstance(new, Term) and new.feature == ZERO))
            return getattr(item, "_make", tuple)(kept)
        if isinstance(item, dict):
            return {key: changed(value) for key, value in item.items()}
        if is_dataclass(item) and not isinstance(item, type):
            names = (own.name for own in fields(item) if own.init and own.name not in _NOT_FORMULAS)
            return replace(item, **{own: changed(getattr(item, own)) for own in names})
        return item

    return replace(changed(spec), mixture=None)


def stand_in(spec: Any) -> Any:
    """Return the first class's model, with the random terms at 0, in a form that reads every class's columns.

    What can be chosen is the same in all classes, so this one reads the tables and matches the observations for all.
    """
    first = in_class(spec, next(iter(spec.mixture.classes)), dict.fromkeys(spec.mixture.terms, ZERO))
    return replace(first, mixture=replace(spec.mixture, whole=spec))


def _folded(node: Node, known: Mapping[str, Node]) -> Node:
    """Substitute, and drop what that multiplies by 0: another class's terms would cost time and change nothing."""
    if not node.args:
        return known.get(node.value, node) if node.op == "variable" else node
    args = tuple(_folded(arg, known) for arg in node.args)
    if args == node.args:
        return node
    if (node.op == "*" and ZERO in args) or (node.op == "/" and args[0] == ZERO):
        return ZERO
    if node.op == "if" and args[1] == args[2] == ZERO:
        return ZERO
    if node.op == "+" and ZERO in args:
        return args[args[0] == ZERO]
    return apply(node.op, *args, value=node.value)


def refuse_sampling(spec: Any, what: str) -> None:
    """Refuse a model with classes or random terms, on behalf of a sampled estimator or a study."""
    if spec.mixture:
        raise InputError(
            f"{what} cannot take a model with {spec.mixture.written}: drawn plans correct a plain logit only. "
            "Use `estimate` with the exact method."
        )
