"""clang's own assembly, unedited, in the simulator."""

import ctypes
import re
from pathlib import Path
from random import Random

import pytest

from asm.directives import parse_signature
from asm.gnu.reader import read_function
from asm.simulator import Simulator
from bench import qemu
from isa.load import load_for_assembly
from lang.check import check
from lang.diagnostics import Source
from lang.files import read_source
from lang.inputs import read_cases
from lang.outputs import difference

ROOT = Path(__file__).parents[2]
TWINS = ROOT / "bench" / "hexagon_files" / "twins"
LEAVES = Path(__file__).with_name("gnu_files") / "leaves.c"
TRIPLES = {"hexagon": ("--target=hexagon",), "rv32im": ("--target=riscv32", "-march=rv32im")}

pytestmark = pytest.mark.skipif(
    bool(qemu.missing_tools()), reason=f"this needs {', '.join(qemu.missing_tools())}"
)


def compiled(source, target, *flags):
    return Source(source.name, qemu.tool(qemu.CLANG, *TRIPLES[target], *flags, "-S", source, "-o-").decode())


def simulator(assembly, target, signature):
    return Simulator(read_function(assembly, load_for_assembly(target), signature).program)


@pytest.mark.parametrize("target", TRIPLES)
@pytest.mark.parametrize("path", sorted((ROOT / "samples" / "dsp").glob("*.k")), ids=lambda path: path.stem)
def test_twin(path, target, tmp_path):
    signature = check(read_source(path)).signature
    assembly = compiled(TWINS / f"{path.stem}.c", target, "-O2")
    cases = read_cases(path.with_suffix(".jsonl"), signature)
    expected = [case.expected for case in cases]
    if (path.stem, target) == ("sha1_schedule", "hexagon"):
        # clang 22 pipelines this loop across a dependence, so what its code really does is for qemu to say.
        inputs = [case.inputs for case in cases]
        (tmp_path / "f.s").write_text(assembly.text)
        (tmp_path / f"{signature.name}.h").write_text(f"void {signature.name}(int, void *);")
        linked = qemu.link(qemu.object_file(tmp_path / "f.s"), qemu.caller(tmp_path, signature, inputs))
        expected = qemu.outputs(linked, signature, inputs)
    machine = simulator(assembly, target, signature)
    for case, outputs in zip(cases, expected, strict=True):
        assert difference(signature, case.inputs, machine.run(case.inputs).outputs, outputs) is None


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    """The inputs, and what each function of leaves.c gives for them on this computer."""
    path = tmp_path_factory.mktemp("leaves") / "leaves.so"
    qemu.tool(qemu.CLANG, "-O0", "-shared", "-fPIC", LEAVES, "-o", path, "-lm")
    library, random, n = ctypes.CDLL(str(path)), Random(1), 37
    kinds = {"b": ctypes.c_uint8, "h": ctypes.c_int16, "w": ctypes.c_int32}
    inputs = {name: [kind(random.getrandbits(32)).value for _ in range(n)] for name, kind in kinds.items()}
    outputs = {}
    for name in re.findall(r"^LEAF\((\w+)", LEAVES.read_text(), re.MULTILINE):
        b, h, w = ((kind * n)(*inputs[array]) for array, kind in kinds.items())
        returned = library[name](n, b, h, w)
        outputs[name] = {"w": list(w), "return": returned}
    return inputs | {"n": n}, outputs


@pytest.mark.parametrize(
    ("target", "flags"),
    [("hexagon", "-O2"), ("hexagon", "-O0"), ("rv32im", "-O2"), ("rv32im", "-Os -g -fPIE")],
)
def test_functions_of_many_styles(target, flags, on_host):
    inputs, expected = on_host
    assembly = compiled(LEAVES, target, *flags.split())
    for name, outputs in expected.items():
        if f"\n{name}:" in assembly.text:
            header = Source("", f"{name}(n: i32, b: u8[n], h: i16[n], inout w: i32[n]) -> i32")
            assert simulator(assembly, target, parse_signature(header)).run(inputs).outputs == outputs, name

    values = dict(zip("abcdefghi", [1, 2**40, -3, 4, 5, 6, -(2**35) - 7, 8, 2**33 + 9], strict=True))
    parameters = ", ".join(f"{name}: {'i64' if name in 'bgi' else 'i32'}" for name in values)
    many = simulator(assembly, target, parse_signature(Source("", f"many({parameters}) -> i64")))
    factors = (1, 2, 3, 5, 7, 11, 13, 17, 19)
    assert many.run(values).outputs["return"] == sum(map(int.__mul__, factors, values.values()))


def test_pipelined_output_is_right_under_qemu(cli, tmp_path):
    path = ROOT / "samples" / "dsp" / "dot.k"
    unpipelined = ("-O2", "-fno-unroll-loops", "-mllvm", "-enable-pipeliner=false")
    (tmp_path / "dot.s").write_text(compiled(TWINS / "dot.c", "hexagon", *unpipelined).text)
    flags = ("--target", "hexagon", "--signature", path, "-o", tmp_path / "fast.s")
    status, out, err = cli("pipeline", tmp_path / "dot.s", *flags)
    assert status == 0, err
    assert "II 1," in out and "left as it was" not in out
    signature = check(read_source(path)).signature
    cases = read_cases(path.with_suffix(".jsonl"), signature)
    inputs = [case.inputs for case in cases]
    (tmp_path / "dot.h").write_text("#include <stdint.h>\nint dot(int, void *, void *);")
    linked = qemu.link(qemu.object_file(tmp_path / "fast.s"), qemu.caller(tmp_path, signature, inputs))
    assert list(qemu.outputs(linked, signature, inputs)) == [case.expected for case in cases]


def test_a_pipelined_file_still_assembles_with_its_symbols(cli, tmp_path):
    fast = tmp_path / "fast.s"
    assert cli("pipeline", ROOT / "samples" / "asm" / "gnu" / "lookup.s", "-o", fast).status == 0
    qemu.tool(
        qemu.ASSEMBLER, "-triple=riscv32", "-mattr=+m", "-filetype=obj", fast, "-o", tmp_path / "fast.o"
    )
    assert b"squares" in qemu.tool(qemu.OBJDUMP, "-r", tmp_path / "fast.o")
