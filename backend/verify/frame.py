"""The words of memory that are no part of any array: arguments, the result and spill slots."""

from __future__ import annotations

from backend.verify.decode import Decoded
from backend.verify.error import VerificationError
from backend.verify.interface import WORD, Address, Interface
from backend.verify.terms import Value, describe, number_of
from isa.meaning import Load, Store


class Frame:
    def __init__(self, interface: Interface, eager_stores: bool) -> None:
        self._interface, self._eager_stores = interface, eager_stores
        self.words: dict[Address, Value] = dict(interface.words)
        self._stored: dict[Address, Value] = {}  # by this bundle
        self._loaded: set[Address] = set()

    def access(self, decoded: Decoded, request: tuple[Value, ...], stack_pointer: int | None) -> list[Value]:
        """Run the loads and stores of an operation that the back end added, and return what it loads."""
        parts = iter(request)
        loaded = []
        for effect in decoded.operation.instruction.effects:
            if not isinstance(effect, Load | Store):
                continue
            where, _ = next(parts), next(parts)
            byte = number_of(where)
            if byte is None or effect.guard is not None or effect.size % WORD:
                raise VerificationError(f"its access at {describe(where)} is neither selected nor a spill")
            addresses = [(decoded.bank, at) for at in range(byte, byte + effect.size, WORD)]
            if isinstance(effect, Store):
                for address, word in zip(addresses, self._split(next(parts), len(addresses)), strict=True):
                    self._store(address, word, stack_pointer)
            else:
                words = [self._load(address, stack_pointer) for address in addresses]
                if words != self._split(words[0], len(words)):
                    raise VerificationError(f"the words from {byte} do not hold one vector")
                loaded.append(words[0])
        if next(parts, None) is not None:
            raise VerificationError("the selected code has no such operation")
        return loaded

    def advance(self) -> None:
        """End the cycle. A store is seen from the next bundle on."""
        if self._stored:
            if self._eager_stores and not self._loaded.isdisjoint(self._stored):
                raise VerificationError("a load and a store of one word share the bus, in no known order")
            self.words.update(self._stored)
            self._stored.clear()
        self._loaded.clear()

    def _split(self, value: Value, count: int) -> list[Value]:
        """Return a value as words. The first stands for all of a vector, and the rest only vouch for it."""
        return [value, *(self._interface.terms.symbol((value, n), "a vector") for n in range(1, count))]

    def _load(self, address: Address, stack_pointer: int | None) -> Value:
        is_argument = address in self._interface.words
        if address not in self.words or not (
            is_argument or self._interface.is_writable(address, stack_pointer)
        ):
            raise VerificationError(f"the word at {address[1]} in bank {address[0]} holds nothing")
        self._loaded.add(address)
        return self.words[address]

    def _store(self, address: Address, value: Value, stack_pointer: int | None) -> None:
        if address in self._stored or not self._interface.is_writable(address, stack_pointer):
            raise VerificationError(f"the word at {address[1]} in bank {address[0]} is no free spill slot")
        self._stored[address] = value
