.format 1
.target "fused.toml" f5ad0d635b6a1dcf
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x
.array y
.table WEIGHT: i16[4] at 8
    .data 3, -5, 7, 11
.argument r0 = n
.argument r1 = &x
.argument r2 = &y
.result r0

    blt r0, 2, L6_few
L6_prolog:
    { add r3, r0, -1
      mov r5, 0 }                                    ; line 6
    { loop0 r3
      mov r3, r2
      mov r2, r1 }
    { ld.i16 r1, [r2], 2                             ; stage 0, line 7
      and r7, r5, 3                                  ; stage 0, line 7
      mov r4, 0 }                                    ; line 6
    shl r7, r7, 1                                    ; stage 0, line 7
    { ld.i16 r7, [r7 + 8]                            ; stage 0, line 7
      sad r4, r1, r0                                 ; stage 0, line 8
      add r5, r5, 1 }                                ; stage 0, line 6
    nop
L6_kernel:
    loopstart0
    { mul r6, r1, r7                                 ; stage 1, line 7
      ld.i16 r1, [r2], 2                             ; stage 0, line 7
      and r7, r5, 3 }                                ; stage 0, line 7
    shl r7, r7, 1                                    ; stage 0, line 7
    { ld.i16 r7, [r7 + 8]                            ; stage 0, line 7
      sad r4, r1, r0 }                               ; stage 0, line 8
    { st.i32 r6, [r3], 4                             ; stage 1, line 7
      add r5, r5, 1 }                                ; stage 0, line 6
    loopend0
L6_epilog:
    mul r6, r1, r7                                   ; stage 1, line 7
    nop
    nop
    st.i32 r6, [r3], 4                               ; stage 1, line 7
L6_done:
    { mov r0, r4
      halt }
L6_few:
    { loop0 r0
      mov r8, 0                                      ; line 6
      mov r9, 0 }                                    ; line 6
L6_short:
    loopstart0
    { ld.i16 r15, [r1], 2                            ; line 7
      and r16, r9, 3                                 ; line 7
      add r9, r9, 1 }                                ; line 6
    shl r17, r16, 1                                  ; line 7
    { ld.i16 r18, [r17 + 8]                          ; line 7
      sad r8, r15, r0 }                              ; line 8
    nop
    mul r19, r15, r18                                ; line 7
    nop
    nop
    st.i32 r19, [r2], 4                              ; line 7
    loopend0
L6_short_end:
    { mov r4, r8
      jump L6_done }
