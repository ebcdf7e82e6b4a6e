"""One verb on one fleet: its series alone, or packed to run side by side."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unnoise.inference.doubt import Rival, run_with_rivals
from unnoise.inference.fleet.each import attempt
from unnoise.inference.fleet.fitted import FleetModel
from unnoise.inference.fleet.members import Members, split
from unnoise.inference.fleet.packed import Packed, pack, series_at
from unnoise.inference.fleet.passes import Processor
from unnoise.inference.verbs import require_known, serving
from unnoise.models.base import LinearModel
from unnoise.models.system import System


@dataclass(frozen=True, eq=False)
class Call:
    verb: Any
    model: Any
    method: Any
    members: Members
    processor: Processor
    resident: bool = False  # y is on the GPU
    rivals: Sequence[Rival] = ()  # of the fit that gave the model

    @classmethod
    def of(
        cls,
        verb: str,
        model: Any,
        y: Any,
        method: Any = None,
        threads: Any = None,
        device: str = "cpu",
        rivals: Sequence[Rival] = (),
        **rows: Any,
    ) -> "Call":
        """Check what concerns all series."""
        template = model.template if isinstance(model, FleetModel) else model
        serving(verb, template, method)
        if verb != "fit" and template is model:
            require_known(model, method)
        if device not in ("cpu", "cuda"):
            raise ValueError(f'device is {device!r}; give "cpu" or "cuda"')
        resident = hasattr(y, "__cuda_array_interface__") or hasattr(y, "copy_to_host")
        if device == "cpu":
            if resident:
                raise ValueError('y is on the GPU; give device="cuda" to filter, smooth, loglik or fit, or copy y here')
            return cls(verb, model, method, split(y, **rows), Processor(threads), False, rivals)
        from unnoise.inference.fleet.cuda import Gpu, as_resident

        processor = Gpu()
        return cls(verb, model, method, split(as_resident(y) if resident else y, **rows), processor, resident, rivals)

    def model_of(self, i: int) -> Any:
        return self.model[self.members.names[i]] if isinstance(self.model, FleetModel) else self.model

    def rivals_of(self, i: int) -> Sequence[Rival]:
        if not isinstance(self.model, FleetModel):
            return self.rivals
        name = self.members.names[i]
        place = self.model.positions[name]
        return [Rival(float(weights[place]), models[name]) for weights, models in self.rivals if weights[place]]

    def rival_calls(self) -> Iterator[tuple[np.ndarray, "Call"]]:
        """This call with each rival in place of its model, and that rival's weight for each series."""
        own = isinstance(self.model, FleetModel)
        places = self.model.places(self.members) if own else np.zeros(len(self.members), np.int64)
        for weight, model in self.rivals:
            yield np.atleast_1d(weight)[places] * (places >= 0), replace(self, model=model, rivals=())

    def alone(self, i: int, readings: Any = None) -> Any:
        """The verb on series i, or on other `readings` that stand for it."""
        model = self.model_of(i)
        run, readings = serving(self.verb, model, self.method), readings or series_at(self.members, i)
        return run_with_rivals(self.verb, run, model, readings, self.method, self.rivals_of(i))

    def attempt(self, function: Callable[[int], Any], which: Sequence[int]) -> tuple[dict[int, Any], dict[int, str]]:
        return attempt(function, which, self.processor.threads)

    def pack(self) -> Packed | None:
        model = self.model.template if isinstance(self.model, FleetModel) else self.model
        if not isinstance(model, LinearModel) or self.method is not None:
            return None
        if self.resident:
            from unnoise.inference.fleet.cuda import pack_resident

        packed = pack_resident(self.members) if self.resident else pack(self.members, self.processor.threads)
        if packed is not None:
            model.require_sensors(packed.longest)
        return packed

    def batch(self) -> tuple[Packed, System, tuple[str, ...]] | None:
        """The packed series, their one model or one model each, and its state names."""
        each: Any = self.model.batch(self.members) if isinstance(self.model, FleetModel) else (self.model, None, [])
        if each is None or (packed := self.pack()) is None or (stand_in := packed.stand_in(each[0])) is None:
            return None
        model, values, unknown = each
        packed.patterns[unknown] = 0
        return packed, model.system(stand_in, values), model.state_names(stand_in)
