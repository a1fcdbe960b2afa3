"""Words for the messages of the assembler and the simulator."""


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 cycle" or "2 cycles"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
