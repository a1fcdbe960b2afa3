"""Runs the steps from a C file to a function that is ready to become a typed tree, or kernel source."""

from __future__ import annotations

from attrs import evolve, frozen

from lang.c import syntax
from lang.c.ctype import refusal
from lang.c.extents import Extents
from lang.c.interface import Interface, Slot
from lang.c.read.program import Program
from lang.c.recover import recover
from lang.c.recover.dead_code import remove_dead_code
from lang.c.recover.tidy import tidy
from lang.c.translate.kernel import Translation
from lang.c.translate.regions import Home, Region
from lang.c.tree import Block, Var
from lang.c.versions import Versions
from lang.diagnostics import Diagnostic, Note
from lang.signature import Signature
from lang.translation import Unit


@frozen
class Recovered:
    """A C function with no pointers, calls or jumps left."""

    program: Program
    translation: Translation
    signature: Signature
    slots: list[Slot]
    body: Block

    @property
    def function(self) -> syntax.Function:
        return self.translation.function

    @property
    def result(self) -> Var | None:
        return self.translation.result


def recover_function(unit: Unit) -> Recovered:
    program = Program(unit)
    function, extents = program.kernel(), Extents(unit.c.extents)
    translation = Translation(
        function, program.runtime, unit.c.is_linked, extents.first_subscript, extents.room
    )
    body = recover(translation.run(), translation.result, function.span)
    storage = translation.translator.memory.storage
    extents.check_names(translation)
    alignment = None
    if unit.c.is_linked:
        versions = Versions(translation, unit.c, _check_linkable(translation, program))
        body, alignment = versions.body(body, extents), versions.alignment
    entry = remove_dead_code((*storage.entry, *body), translation.result)
    interface = Interface(translation, entry, extents)
    body = tidy(entry, translation.result, function.span)
    signature = evolve(interface.signature(program.global_names()), alignment=alignment)
    return Recovered(program, translation, signature, interface.slots, body)


def _check_linkable(translation: Translation, program: Program) -> set[Region]:
    """Refuse what a function in a file of its own cannot do. Return the statics, of which it has its own."""
    translator = translation.translator
    inlined = {translation.function.name, *(each.name for each in translator.inlined if not each.is_public)}
    private = set()
    for root in dict.fromkeys(region.root for region in translator.memory.used):
        variable = root.variable
        if variable and variable.is_volatile:
            hint = "accesses are merged and reordered, so copy the data to or from ordinary memory"
            raise refusal(f"exporting with the `volatile` `{root.name}`", variable.span, hint)
        if variable and root.home is Home.GLOBAL and variable.storage is syntax.Storage.STATIC:
            used, changed = program.other_uses(variable, inlined)
            is_written = any(region.is_written and region.root is root for region in translator.memory.used)
            if place := used if is_written else changed:
                message = (
                    f"an exported function cannot share the `static` variable `{root.name}` with its file"
                )
                hint = "drop the `static`, so that the linker can find it"
                raise Diagnostic(message, variable.span, hint, [Note("other code uses it here", place)])
            private.add(root)
    return private
