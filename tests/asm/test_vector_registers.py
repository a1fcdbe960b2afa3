"""Vector loads and stores in the simulator, which checks what qemu lets pass."""

import pytest

HEAD = """.kernel k(a: u8[130], inout y: u8[128])
.array a
.array y
.argument r0 = &a
.argument r1 = &y
"""
A, ZEROS = [n % 100 for n in range(130)], [0] * 128
DOUBLED = [2 * each for each in A[:128]]


def attempt(run, text):
    return run("hexagon_hvx", f"{text}\njumpr r31\n", a=A, y=ZEROS)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("{ v0.cur = vmem(r0+#0); v1.b = vadd(v0.b,v0.b) }\nvmem(r1+#0) = v1", DOUBLED),
        ("{ v0.cur = vmem(r0+#0); v1.b = vadd(v0.b,v0.b) }\nvmem(r1+#0) = v0", A[:128]),
        ("v0 = #0\n{ v0.tmp = vmem(r0+#0); v1.b = vadd(v0.b,v0.b) }\nvmem(r1+#0) = v1", DOUBLED),
        ("v0 = #0\n{ v0.tmp = vmem(r0+#0); v1.b = vadd(v0.b,v0.b) }\nvmem(r1+#0) = v0", ZEROS),
        ("v0 = vmem(r0+#0)\n{ v1.b = vadd(v0.b,v0.b); vmem(r1+#0) = v1.new }", DOUBLED),
        ("r0 = add(r0,#2)\nv0 = vmemu(r0+#0)\nvmem(r1+#0) = v0", A[2:]),
        ("r2 = #5\nq0 = vsetq(r2)\nv0 = vmem(r0+#0)\nif (q0) vmem(r1+#0) = v0", A[:5] + ZEROS[5:]),
    ],
    ids=["cur is seen", "cur is kept", "tmp is seen", "tmp is not kept", "new", "unaligned", "masked"],
)
def test_a_vector_reaches_memory(code, expected, run):
    assert attempt(run, HEAD + code).outputs["y"] == expected


def test_a_load_may_take_the_whole_of_the_last_aligned_vector(run):
    assert attempt(run, HEAD + "v0 = vmem(r0+#1)\nvmem(r1+#0) = v0").outputs["y"][:2] == A[128:]


def test_a_load_may_take_the_last_aligned_pair_only_if_the_program_says_so(run, refused):
    code = "r3:2 = memd(r0+#128) // ; <-"
    assert attempt(run, f"{HEAD}.overread\n{code}").cycles == 2
    refused(lambda: attempt(run, HEAD + code), code, "outside")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("r0 = add(r0,#2)\nv0 = vmem(r0+#0) // ; <-", "not a multiple of 128"),
        ("loop0(top,#2)\ntop: { r2 = vextract(v0,r0) }:endloop0 // ; <-", "a loop's last bundle"),
        ("v0 = vmem(r0+#-1) // ; <-", "outside"),
        ("v0 = #0\nr1 = add(r1,#1)\nvmemu(r1+#0) = v0 // ; <-", "outside"),
    ],
)
def test_a_stray_access_is_refused(code, words, run, refused):
    refused(lambda: attempt(run, HEAD + code), code, words)
