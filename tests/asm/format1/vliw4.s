.format 1
.target vliw4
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
      mov r4, 0 }                                    ; line 6
    { loop0 r3
      mov r3, r2 }
    { mov r2, r1
      and r6, r4, 3 }                                ; stage 0, line 7
    { ld.i16 r1, [r2], 2                             ; stage 0, line 7
      shl r6, r6, 1                                  ; stage 0, line 7
      add r5, r4, 1 }                                ; stage 0, line 6
    { ld.i16 r6, [r6 + 8]                            ; stage 0, line 7
      mov r4, 0 }                                    ; line 6
    nop
    sub r7, r1, r0                                   ; stage 0, line 8
    abs r7, r7                                       ; stage 0, line 8
L6_kernel:
    loopstart0
    { mul r7, r1, r6                                 ; stage 1, line 7
      add r4, r7, r4                                 ; stage 1, line 8
      ld.i16 r1, [r2], 2                             ; stage 0, line 7
      and r6, r5, 3 }                                ; stage 0, line 7
    shl r6, r6, 1                                    ; stage 0, line 7
    ld.i16 r6, [r6 + 8]                              ; stage 0, line 7
    { st.i32 r7, [r3], 4                             ; stage 1, line 7
      sub r7, r1, r0                                 ; stage 0, line 8
      add r5, r5, 1 }                                ; stage 0, line 6
    abs r7, r7                                       ; stage 0, line 8
    loopend0
L6_epilog:
    { add r4, r7, r4                                 ; stage 1, line 8
      mul r7, r1, r6 }                               ; stage 1, line 7
    nop
    nop
    st.i32 r7, [r3], 4                               ; stage 1, line 7
L6_done:
    { mov r0, r4
      halt }
L6_few:
    { loop0 r0
      mov r8, 0 }                                    ; line 6
    mov r9, 0                                        ; line 6
L6_short:
    loopstart0
    { and r17, r9, 3                                 ; line 7
      ld.i16 r18, [r1], 2                            ; line 7
      add r9, r9, 1 }                                ; line 6
    shl r19, r17, 1                                  ; line 7
    ld.i16 r20, [r19 + 8]                            ; line 7
    sub r21, r18, r0                                 ; line 8
    abs r22, r21                                     ; line 8
    { mul r23, r18, r20                              ; line 7
      add r8, r22, r8 }                              ; line 8
    nop
    nop
    st.i32 r23, [r2], 4                              ; line 7
    loopend0
L6_short_end:
    { mov r4, r8
      jump L6_done }
