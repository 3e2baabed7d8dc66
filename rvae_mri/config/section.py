"""What every section of the settings is made of."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Auto = Literal["auto"]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0)]
Pair = tuple[Positive, Positive]


def _odd(width: int) -> int:
    if width % 2 == 0:
        raise ValueError("must be odd")
    return width


Odd = Annotated[int, Field(gt=0, le=15), AfterValidator(_odd)]


class Section(BaseModel):
    """A setting with no description is a detail of the method: saved with a model, but not in the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
