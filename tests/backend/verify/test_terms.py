"""The few identities that the verifier knows must not depend on the order of operands."""

from backend.verify.terms import Terms


def test_two_computed_zeros_add_up_to_the_same_term_either_way_round():
    terms = Terms(())
    shifted = terms.apply("shl", (terms.zero, terms.literal(30)))
    scaled = terms.apply("mul", (terms.literal(3), terms.zero))
    assert terms.apply("add", (shifted, scaled)) is terms.apply("add", (scaled, shifted))


def test_an_accumulation_is_the_same_term_when_it_is_taken_apart():
    terms = Terms(())
    x, total = terms.symbol("x", "x"), terms.symbol("total", "total")
    apart = terms.apply("add", (terms.apply("shl", (x, terms.one)), total))
    assert terms.apply("add", (total, terms.apply("mul", (x, terms.literal(2))))) is apart
    assert terms.apply("add", (total, terms.apply("mul", (x, terms.literal(4))))) is not apart
