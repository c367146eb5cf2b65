"""How formulas are written: as plain text, or as LaTeX."""

from collections.abc import Sequence
from typing import NamedTuple

SUM, PRODUCT, POWER, ATOM = range(4)
_LEVELS = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "**": POWER}
_TEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}", "\u2026": r"\ldots{}",
    "\u00d7": r"$\times$", "\u00f7": r"$\div$", "\u2212": "$-$", "\u2016": r"$\|$", "\u00b7": r"$\cdot$",
}  # fmt: skip


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def tex_text(text: str) -> str:
    return "".join(_TEX.get(character, character) for character in printable(text))


class Term(NamedTuple):
    """A piece of a formula. `level` is how tightly it binds."""

    text: str
    level: int = ATOM

    def within(self, level: int) -> str:
        """The text, in brackets if it binds less tightly than `level`."""
        return self.text if self.level >= level else f"({self.text})"


class Notation:
    """Writes formulas as plain text."""

    times, given, sampled, divided = " \u00b7 ", " \u2016 ", " ~ ", " / "

    def word(self, name: str) -> Term:
        return Term(printable(name))

    def variable(self, name: str) -> Term:
        return Term(name)

    def loss(self, law: str) -> Term:
        return Term(law)

    def number(self, value: float) -> Term:
        return Term(f"{value:g}", SUM if value < 0 else ATOM)

    def call(self, name: str, arguments: Sequence[Term], separator: str = ", ") -> Term:
        return Term(f"{self.word(name).text}({separator.join(argument.text for argument in arguments)})")

    def expectation(self, term: Term) -> Term:
        return Term(f"E[{term.text}]")

    def power(self, base: Term, exponent: Term) -> Term:
        return Term(f"{base.within(ATOM)}^{exponent.within(ATOM)}", POWER)

    def binary(self, sign: str, left: Term, right: Term) -> Term:
        if sign == "**":
            return self.power(left, right)
        if sign == "*" and left.text == "-1":
            return Term(f"-{right.within(PRODUCT)}", SUM)
        level = _LEVELS[sign]
        operator = {"*": self.times, "/": self.divided}.get(sign, f" {sign} ")
        right_level = level + 1 if sign in "-/" else level  # `a - (b - c)` needs its brackets.
        return Term(left.within(level) + operator + right.within(right_level), level)


class Latex(Notation):
    times, given, sampled, divided = r" \cdot ", r" \,\|\, ", r" \sim ", " / "

    def word(self, name: str) -> Term:
        return Term(rf"\text{{{tex_text(name)}}}")

    def variable(self, name: str) -> Term:
        return Term(name if len(name) == 1 and name.isascii() and name.isalpha() else rf"\textit{{{tex_text(name)}}}")

    def loss(self, law: str) -> Term:
        return Term(rf"\mathcal{{L}}_{{{self.word(law).text}}}")

    def number(self, value: float) -> Term:
        digits, _, exponent = f"{value:g}".partition("e")
        if not exponent:
            return super().number(value)
        return Term(rf"{digits} \cdot 10^{{{int(exponent)}}}", SUM if value < 0 else PRODUCT)

    def expectation(self, term: Term) -> Term:
        return Term(rf"\mathbb{{E}}\big[{term.text}\big]")

    def power(self, base: Term, exponent: Term) -> Term:
        return Term(f"{{{base.within(ATOM)}}}^{{{exponent.text}}}", POWER)
