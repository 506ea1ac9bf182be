"""The options of `graphpipe plan`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from graphpipe.limits import MAX_PARTS
from graphpipe.settings.affects import option
from graphpipe.settings.models import Model, split_names

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_NETWORK = ("message_bytes", "steps", "bandwidth")


def _size(value: Any) -> Any:
    """As network people write it: `GB` is bytes and `Gb` is bits."""
    text = re.sub(r"(/s|(?<=[bB])ps)$", "", str(value).strip())
    return re.sub(r"(?<=[KMGT])b$", "bit", text)


def _duration(value: Any) -> float:
    if not (found := re.fullmatch(r"([0-9.]+) *(s|m|min|h|)", str(value))):
        raise ValueError("give seconds, or a time such as 90s, 10m or 2h")
    return float(found[1]) * _SECONDS[found[2]]


Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_size)]


class PlanOptions(Model):
    parts: Annotated[
        list[Annotated[int, Field(ge=1, le=MAX_PARTS)]], BeforeValidator(split_names)
    ] = option(
        "2,4,8,16", "LIST", "The part counts to compare.", min_length=1, validate_default=True
    )
    cores: int | None = option(None, "N", "Those that the job will have; by default Spark's.", ge=1)
    fanouts: Annotated[list[Annotated[int, Field(ge=-1)]], BeforeValidator(split_names)] = option(
        [], "LIST", "Estimate sampled training by drawing with these fan-outs, such as 10,10."
    )
    batch_size: int = option(1024, "N", "The seeds in one of its batches.", ge=1)
    trainer_memory: Size | None = option(None, "SIZE", "What a trainer can spare, such as 16GB.")
    trainer_bandwidth: Size = option(
        "10Gb/s", "RATE", "What one trainer can send, for an epoch's time.", validate_default=True
    )
    message_bytes: Size | None = option(None, "SIZE", "The size of one message.")
    steps: int | None = option(None, "N", "The rounds of aggregation in a job.", ge=1)
    bandwidth: Size | None = option(None, "RATE", "Of the whole network: 200GB/s, or 100Gb/s.")
    window: Annotated[float, BeforeValidator(_duration)] | None = option(
        None, "TIME", "The time that a job's traffic may take, such as 90s or 10m."
    )

    @model_validator(mode="after")
    def _complete(self) -> "PlanOptions":
        given = [getattr(self, name) is not None for name in _NETWORK]
        if (any(given[1:]) or self.window is not None) and not all(given):
            raise ValueError("network time needs --message-bytes, --steps and --bandwidth")
        return self

    def seconds(self, messages: float) -> float | None:
        if not (self.message_bytes and self.steps and self.bandwidth):
            return None
        return messages * self.message_bytes * self.steps / self.bandwidth
