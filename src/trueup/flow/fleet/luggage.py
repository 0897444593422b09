"""The driver's record of one trip: what it has packed, and where replies find it again."""

from __future__ import annotations

import pickle

from trueup.calls.copies import OnePerProcess, refuse_unshared, share
from trueup.errors import ConfigError, TrueupError
from trueup.flow.fleet.crew import Cargo, FleetError
from trueup.flow.fleet.parcels import CodePacker, Packer, Unpacker
from trueup.flow.fleet.secrets import Secrets
from trueup.flow.fleet.terms import Marks, Surroundings, Terms, Twin, module_callers
from trueup.flow.fleet.worker import Reply, Trip
from trueup.store.protocol import Store

_WHERE = "Make that caller, or a PostgresStore, outside the functions, where the driver finds it."


class Luggage:
    """Nothing that it packs holds a known credential."""

    def __init__(self, name: str) -> None:
        self.trip = Trip(name, is_the_drivers=True)
        self.marks, self._secrets = Marks(name), Secrets()
        self._spare: Store | None = None

    def first(self, cargo: Cargo) -> tuple[int, bytes]:
        self._spare = cargo.spare
        surroundings = Surroundings.here(cargo.root, self.marks)
        self.trip.adopt(surroundings)
        return self.parcel(list(cargo.things), surroundings)

    def parcel(
        self, things: list[object], surroundings: Surroundings | None = None
    ) -> tuple[int, bytes]:
        """Its number and bytes. Only code gets a worker's own credentials: data must not change."""
        is_code = surroundings is not None
        packer, twins = self._begun(things, is_code)
        controls = (thing for thing in packer.met if isinstance(thing, OnePerProcess))
        if loose := [control for control in controls if not control.is_shared]:
            for store in packer.stores:  # an experiment's budget, or an agent's
                share(store, *loose)
            try:
                refuse_unshared(*loose)
            except ConfigError as error:
                raise FleetError(f"{error} {_WHERE}") from None
            packer, twins = self._begun(things, is_code)
        things = [*things, *packer.met]
        terms = Terms.of(packer, twins, self.marks, self._spare)
        data = _packed(packer, things, terms, surroundings)
        self._refuse_secrets(data, "what the functions refer to" if is_code else "a node's inputs")
        number = len(self.trip.parcels)
        self.trip.keep(number, things)
        return number, data

    def batch(self, batch: object) -> tuple[bytes, list[type]]:
        """Its bytes, and the classes that are whole in them because no parcel has them."""
        data = _packed(packer := Packer(self.trip.places, self._secrets), batch)
        self._refuse_secrets(data, "an item")
        return data, [thing for thing in packer.met if isinstance(thing, type)]

    def unpack(self, data: bytes) -> Reply:
        reply: Reply = Unpacker(data, self.trip.parcels.__getitem__).load()
        return reply

    def _begun(self, things: list[object], is_code: bool) -> tuple[Packer, list[Twin]]:
        packer = (CodePacker if is_code else Packer)(self.trip.places, self._secrets)
        _packed(packer, things)
        _packed(packer, twins := module_callers(packer.code))
        return packer, twins

    def _refuse_secrets(self, data: bytes, what: str) -> None:
        if self._secrets.found_in(data):
            raise self._secrets.refusal(what, data)


def _packed(packer: Packer, *things: object) -> bytes:
    try:
        return packer.packed(*things)
    except TrueupError:
        raise
    except (pickle.PickleError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise FleetError(
            f"The work cannot be sent to Dask: {error!r:.300}. Something that its functions refer "
            "to does not pickle. Make locks, clients and connections inside the function, or in a "
            "module that the workers import."
        ) from error
