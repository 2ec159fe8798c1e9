"""The base of every typed group of settings, and the value types they share."""

from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_snake


class Settings(BaseModel):
    """Immutable keyword arguments, checked when they are given."""

    # A command uses few of these classes, so each one's validator waits until it is needed.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def with_defaults(self, **defaults: object) -> Self:
        """A copy with these values for those of its keys that were not given."""
        unset = type(self).model_fields.keys() - self.model_fields_set
        return self.model_copy(update={key: defaults[key] for key in unset & defaults.keys()})


class Choice(Settings):
    """One option of a config group, such as an instance or a learner."""

    name: ClassVar[str]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: object) -> None:
        if not cls.is_built_in() and "name" not in vars(cls):
            cls.name = to_snake(cls.__name__)

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("torch_offrl.")


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _whole(value: object) -> object:
    """Accept 1e9, however large, so that the message is about the limit and not the notation."""
    return int(value) if isinstance(value, float) and value.is_integer() else _refuse_flag(value)


def _as_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list | tuple | range) else (value,)


def distinct(values: tuple[object, ...]) -> tuple[object, ...]:
    """Drop repeats, which would count twice in every average."""
    if not values:
        raise ValueError("should not be empty")
    return tuple(dict.fromkeys(values))


OneOrMore = BeforeValidator(_as_tuple)
Integer = Annotated[int, BeforeValidator(_whole)]
Number = Annotated[float, BeforeValidator(_refuse_flag)]
Count = Annotated[Integer, Field(ge=1)]
Seed = Annotated[Integer, Field(ge=0, le=10**15)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Probability = Annotated[Number, Field(ge=0, le=1)]
Threads = Annotated[Count, Field(le=1024)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]

# Exact dynamic programming takes time in proportion to the (effective) horizon.
MAX_HORIZON = 10_000
MAX_DISCOUNT = 0.9999
Horizon = Annotated[Count, Field(le=MAX_HORIZON)]
Discount = Annotated[Number, Field(ge=0, le=MAX_DISCOUNT)]
