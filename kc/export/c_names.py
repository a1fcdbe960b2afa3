"""Decides which of a kernel's names C and C++ would take for something else."""

from __future__ import annotations

import re

from kc.export.c_runtime import PREFIX


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEYWORDS = _words("""
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue contract_assert decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if
    inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true try typedef typeid typename typeof
    typeof_unqual union unsigned using virtual void volatile while xor xor_eq
""")
# Compilers define these for the system that they build for, or every source has them by <stdint.h>.
_PREDEFINED = _words("NULL WIN32 WIN64 WINNT i386 linux mips sparc sun unix")
_STDINT = re.compile(r".*_(t|MIN|MAX)|(U?INT|PTRDIFF|SIG_ATOMIC|SIZE|WCHAR|WINT)\w*_(C|WIDTH)")
_IMPLEMENTATION = re.compile(rf"(_[_A-Z]|{PREFIX}|{PREFIX.upper()}).*")
# The standard headers' macros that are not spelt with a capital and take no arguments.
_LOWER_CASE_MACROS = _words("complex errno imaginary math_errhandling noreturn stderr stdin stdout")

# Each of these also comes with a suffix for its type, as in `roundf`.
_MATHEMATICS = _words("""
    acos acosh asin asinh atan atan2 atanh cabs cacos cacosh carg casin casinh catan catanh cbrt ccos ccosh
    ceil cexp cimag clog clog10 conj copysign cos cosh cpow cproj creal csin csinh csqrt ctan ctanh drem erf
    erfc exp exp10 exp2 expm1 fabs fadd fdim fdiv finite floor fma fmax fmin fmod fmul frexp fsqrt fsub gamma
    hypot ilogb isinf isnan j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf
    nan nearbyint nextafter nexttoward pow pow10 remainder remquo rint round roundeven scalb scalbln scalbn
    signbit significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
""")
_LIBRARY = _words("""
    _exit _fini _init _start abort abs aligned_alloc alloca asctime assert atexit atof atoi atol atoll bcmp
    bcopy bsearch bzero calloc clearerr clock ctime dcgettext dgettext difftime div execl execle execlp execv
    execve execvp exit fclose feof ferror fflush ffs ffsl ffsll fgetc fgetpos fgets fopen fork fpclassify
    fputc fputs fread free freopen fseek fsetpos ftell fwrite getc getchar getenv gets gettext gmtime imaxabs
    imaxdiv index isfinite isgreater isless isnormal isunordered labs ldiv llabs lldiv localtime longjmp main
    malloc memalign mktime offsetof perror posix_memalign putc putchar puts qsort quick_exit raise rand
    realloc remove rename rewind rindex setbuf setjmp setlocale setvbuf signal srand std stdint stpcpy stpncpy
    system time tmpfile tmpnam toascii ungetc va_arg va_copy va_end va_start vfork
""")
_LIBRARY_FAMILIES = re.compile(
    r"""v?(f|s|sn)?w?(printf|scanf)
    | w?mem(ccpy|chr|cmp|cpy|move|pcpy|set)
    | (str|wcs)(n?(casecmp|cat|cmp|cpy|dup|len)|r?chr|c?spn|coll|error|fmon|ftime|pbrk|sep|str|tok|xfrm)
    | (str|wcs)to(d|f|ld|u?ll?|[iu]max)
    | isw?(alnum|alpha|ascii|blank|cntrl|x?digit|graph|lower|print|punct|space|upper)
    | tow?(lower|upper)
    | (f?putc|fputs|fwrite|putchar|f?printf)_unlocked | l?gamma[fl]?_r | f(max|min)imum(_num)?[fl]?
    | fe(clear|hold|raise|test)except | fe(get|set)(env|exceptflag|round) | feupdateenv""",
    re.VERBOSE,
)


def is_reserved(name: str) -> bool:
    """Return whether the name cannot be declared anywhere in a source that includes <stdint.h>."""
    if name in _KEYWORDS or name in _PREDEFINED:
        return True
    return bool(_STDINT.fullmatch(name) or _IMPLEMENTATION.fullmatch(name))


def is_library_name(name: str) -> bool:
    """Return whether the name is taken at file scope. A parameter or a local variable may still hide it."""
    untyped = re.sub(r"(f|l|f16|f32x?|f64x?|f128)$", "", name)
    if name in _MATHEMATICS or untyped in _MATHEMATICS or name in _LIBRARY or name in _LOWER_CASE_MACROS:
        return True
    return bool(_LIBRARY_FAMILIES.fullmatch(name))


def may_be_macro(name: str) -> bool:
    """Return whether a file that includes our header might have defined the name before doing so."""
    return name[0].isupper() or name in _LOWER_CASE_MACROS


def escape_name(name: str) -> str:
    """Return a name that resembles a taken one, and is free."""
    return f"v_{name.strip('_')}_"
