"""The public class `Options`. Its fields are declared in fields.py."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from preshuffle.errors import UsageError, listing, suggestion
from preshuffle.options.checks import INPUT_IDS, check_combination
from preshuffle.options.choices import OUTPUT_FORMATS
from preshuffle.options.fields import SOURCE, Implied, OptionFields, OptionSpec, Resolved, flag

SOURCE_FIELDS = {"input_split": "split", "input_before": "before", "subset": "subset"}
"""The options that set a field of each source."""


@dataclass(frozen=True, kw_only=True)
class Options(OptionFields):
    """What to build. Each value may be given as the text of its flag, and is checked at once.

    With `continue_from`, their combination is checked once the other options have been inherited.
    """

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            try:
                parsed = field.default if value is None else field.metadata["spec"].parse(value)
            except ValueError as error:
                raise UsageError(f"{flag(field.name)} cannot be {value!r}.\n{error}") from None
            object.__setattr__(self, field.name, value if isinstance(value, Implied) else parsed)
        if isinstance(self.compression, Implied):
            implied = Implied(OUTPUT_FORMATS[self.format].default_compression)
            object.__setattr__(self, "compression", implied)
        if self.continue_from and not isinstance(self.continue_from, Resolved):
            return
        for option, source_field in SOURCE_FIELDS.items():
            self._give_to_sources(option, source_field)
        self._take_weights_from_sources()
        if self.tokenizer and self.pack_length and not self.pack:
            object.__setattr__(self, "pack", (INPUT_IDS,))
        check_combination(self)

    @classmethod
    def specs(cls) -> dict[str, OptionSpec]:
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls)}

    @classmethod
    def from_mapping(cls, given: Mapping[str, Any]) -> Self:
        """Like the constructor, but a name may have dashes, and an unknown one is explained."""
        named = {name.replace("-", "_"): value for name, value in given.items()}
        for name in named.keys() - cls.specs():
            raise UsageError(
                f"There is no option {name!r}.\n"
                f"{suggestion(name, cls.specs())}`preshuffle build --help` lists them."
            )
        return cls(**named)

    def stored(self) -> dict[str, Any]:
        """The options that decide the dataset's content."""
        stored = {name: getattr(self, name) for name, spec in self.specs().items() if spec.stored}
        stored["compression"] = str(self.compression)
        if callable(self.map):
            named = self.map if hasattr(self.map, "__qualname__") else type(self.map)
            stored["map"] = f"{named.__module__}:{named.__qualname__}"
        return stored

    def given(self) -> dict[str, Any]:
        """The options that were named when this was made, or that differ from their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.name in vars(self)["_arguments"] or getattr(self, field.name) != field.default
        }

    def changes(self) -> dict[str, Any]:
        """The given options that go over inherited ones. None asks for no change."""
        has_value, defaults = vars(self)["_arguments"], Options()
        # `dataclasses.replace` names every option, so there a default asks for none either.
        is_copy = len(has_value) == len(self.specs())
        return {
            name: value
            for name, value in self.given().items()
            if value != getattr(defaults, name) or (has_value[name] and not is_copy)
            if not isinstance(value, Implied)
        }

    def _give_to_sources(self, option: str, field: str) -> None:
        """A source goes by its name or its path. A value for all of them leaves each its own."""
        given = getattr(self, option) or {}
        known = {name for source in self.input for name in (source.label, source.path)}
        for name in sorted(given.keys() - known - {""}):
            raise UsageError(
                f"{flag(option)} names {name!r}, which is no source.\n{suggestion(name, known)}"
                f"The sources are {listing([source.label for source in self.input])}."
            )
        sources = []
        for source in self.input:
            named = given.get(source.path) or given.get(source.label)
            value: Any = named or getattr(source, field) or given.get("")
            sources.append(dataclasses.replace(source, **{field: value}))
        object.__setattr__(self, "input", tuple(sources))

    def _take_weights_from_sources(self) -> None:
        given = {source.label: source.weight for source in self.input if source.weight is not None}
        if not given or self.weighted:
            return
        if self.class_by not in (None, (SOURCE,)):
            raise UsageError(
                "Sources have weights, but the classes are not the sources.\n"
                "Leave out --class-by, or give the classes' weights with --weights."
            )
        if not any(given.values()):
            raise UsageError("Every source has weight 0.\nGive at least one a weight above 0.")
        object.__setattr__(self, "weights", given)
        object.__setattr__(self, "class_by", (SOURCE,))
