"""The base of every table of settings, and the value types that they share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
        validate_default=True,
    )


# Lets `key = 600` stand for `key = [600]`.
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])

Fraction = Annotated[float, Field(ge=0, le=1)]
Threshold = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1e5)]
Count = Annotated[int, Field(gt=0, le=1_000_000)]
CoderWeights = tuple[Positive, Positive, Positive, Positive]
