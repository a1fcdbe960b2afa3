# y[i] = gain * squares[x[i] & 7], for RISC-V, as the GNU assembler takes it.
# kc: .target rv32im
# kc: .kernel lookup(n: i32, gain: i32, x: u8[n], out y: i32[n])

    .equ MASK, 7

    .text
    .globl lookup
    .type lookup, @function
lookup:
    blez a0, 2f
    la a4, squares
    add a0, a2, a0          # the end of x
1:  lbu t0, 0(a2)
    andi t0, t0, MASK
    add t0, t0, a4
    lbu t0, 0(t0)
    mul t0, t0, a1
    sw t0, 0(a3)
    addi a2, a2, 1
    addi a3, a3, 4
    bne a2, a0, 1b
2:  ret
    .size lookup, .-lookup

    .section .rodata
squares:
    .byte 0, 1, 4, 9, 16, 25, 36, 49
