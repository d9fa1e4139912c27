"""The plain functions of a size that an export may have folded into one number."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnxscope.repair.unfreezing.building import SizeAdditions
from onnxscope.repair.unfreezing.flow import Size, exported

Function = Literal["", "half", "square", "Sqrt", "Log"]
_NEAR = 1e-3  # float16 holds a number no better


@dataclass(frozen=True)
class Formula:
    """The function is taken of `times * size + plus`."""

    name: str  # of the size
    size: Size
    times: int = 1
    plus: int = 0
    function: Function = ""
    is_inverse: bool = False
    is_negative: bool = False

    def __str__(self) -> str:
        text = f"{self.times} × {self.name}" if self.times > 1 else self.name
        text += f" {'+' if self.plus > 0 else '-'} {abs(self.plus)}" if self.plus else ""
        forms = {"half": f"{_term(text)} // 2", "square": f"{_term(text)}²", "": text}
        text = forms.get(self.function) or f"{self.function.lower()}({text})"
        text = f"1/{_term(text)}" if self.is_inverse else text
        return f"-{_term(text)}" if self.is_negative else text

    @property
    def exported(self) -> float:
        whole = self.times * exported(self.size) + self.plus
        if self.function in ("Sqrt", "Log"):
            number = math.sqrt(whole) if self.function == "Sqrt" else math.log(whole)
        else:
            number = {"half": whole // 2, "square": whole**2, "": whole}[self.function]
        number = (1 / number if number else math.nan) if self.is_inverse else number
        return -number if self.is_negative else number

    @property
    def is_whole(self) -> bool:
        return not self.is_inverse and self.function not in ("Sqrt", "Log")

    def built(self, builder: SizeAdditions, dtype: np.dtype[np.generic]) -> str:
        """Of the shape [1]."""
        made = builder.linear(self.size, self.times, self.plus)
        if self.function == "half":
            made = builder.node("Div", [made, builder.constant([2])])
        if self.function == "square":
            made = builder.node("Mul", [made, made])
        working = np.int64 if self.is_whole else np.float64 if dtype == np.float64 else np.float32
        made = builder.cast(made, working)
        if self.function in ("Sqrt", "Log"):
            made = builder.node(self.function, [made])
        if self.is_inverse:
            made = builder.node("Div", [builder.array([1], working), made])
        if self.is_negative:
            made = builder.node("Mul", [made, builder.array([-1], working)])
        return builder.cast(made, dtype, working)


def _term(text: str) -> str:
    return f"({text})" if " " in text else text


def giving(number: float, sizes: Mapping[str, Size], multiples: Collection[int] = (2,)) -> list[Formula]:
    """Those that had this value at the export's size, the likeliest first."""
    return [
        replace(formula, is_negative=number < 0)
        for name, size in sizes.items()
        if exported(size) > 0
        for formula in _all(Formula(name, size), multiples)
        if math.isclose(abs(number), formula.exported, rel_tol=_NEAR)
    ]


def _all(plain: Formula, multiples: Collection[int]) -> Iterator[Formula]:
    found = [plain, replace(plain, plus=-1), replace(plain, plus=1), replace(plain, function="half")]
    found += [replace(plain, plus=1, function="half"), replace(plain, function="square")]
    found += [replace(plain, times=times) for times in sorted(multiples) if times > 1]
    found += [replace(plain, function="Sqrt"), replace(plain, function="Log")]
    yield from found
    yield from (replace(formula, is_inverse=True) for formula in found)
