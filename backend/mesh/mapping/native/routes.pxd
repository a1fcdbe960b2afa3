cimport cython

from backend.mesh.mapping.native.congestion cimport ISSUE, OUT, REG, Congestion, Ints


@cython.final
cdef class Routes:
    cdef Congestion table
    cdef readonly Py_ssize_t nodes, edges, spare, free, copies, stays
    cdef bint staggered
    cdef readonly Ints pe, ready, span, following, first_tap, homed
    cdef readonly Ints writer, kind, time, next_tap

    cdef void plant(self, Py_ssize_t node, Py_ssize_t pe, Py_ssize_t ready) noexcept nogil
    cdef void uproot(self, Py_ssize_t node) noexcept nogil
    cdef Py_ssize_t add_copy(self, Py_ssize_t value, Py_ssize_t pe, Py_ssize_t ready) noexcept nogil
    cdef void drop_copy(self, Py_ssize_t value, Py_ssize_t copy) noexcept nogil
    cdef void attach(self, Py_ssize_t tap, Py_ssize_t writer, Py_ssize_t kind, Py_ssize_t time) noexcept nogil
    cdef void detach(self, Py_ssize_t value, Py_ssize_t tap) noexcept nogil
    cdef void resize(self, Py_ssize_t writer, Py_ssize_t kind, Py_ssize_t span) noexcept nogil
    cdef Py_ssize_t paid(self, Py_ssize_t writer, Py_ssize_t kind) noexcept nogil
    cdef bint is_congested(self, Py_ssize_t tap) noexcept nogil
