.format 1
.target dynamiq8
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.cores 8
.array x
.array y
.table WEIGHT: i16[4] at 8
    .data 3, -5, 7, 11
.local shared_0: i32[8] at 24
.argument r0 = n
.argument r1 = &x
.argument r2 = &y
.result r0

    { add r3, r0, -1                                 ; line 6
      core r6 }                                      ; line 4
    { sar r4, r3, 3                                  ; line 6
      shl r10, r6, 1 }                               ; line 7
    { add r5, r4, 1                                  ; line 6
      mac r11, r10, r10, r4                          ; line 7
      shl r12, r6, 2 }                               ; line 7
    msu r7, r0, r6, r5                               ; line 6
    mac r13, r12, r12, r4                            ; line 7
    { mul r9, r6, r5                                 ; line 6
      add r1, r11, r1 }                              ; line 7
    min r8, r5, r7                                   ; line 6
    { add r3, r13, r2                                ; line 7
      blt r8, 2, L6_few }
L6_prolog:
    { add r14, r8, -1
      mov r15, 0 }                                   ; line 6
    { add r8, r9, r15                                ; stage 0, line 6
      mov r2, r1 }
    { loop0 r14
      and r6, r8, 3 }                                ; stage 0, line 7
    { shl r7, r6, 1                                  ; stage 0, line 7
      ld.i16 r6, [r2], 2                             ; stage 0, line 7
      add r5, r15, 1 }                               ; stage 0, line 6
    { ld.i16 r7, [r7 + 8]                            ; stage 0, line 7
      mov r1, r0
      mov r0, r9 }
    mov r4, 0                                        ; line 6
    nop
L6_kernel:
    loopstart0
    add r8, r0, r5                                   ; stage 0, line 6
    { mul r8, r6, r7                                 ; stage 1, line 7
      sub r7, r6, r1                                 ; stage 1, line 8
      and r6, r8, 3 }                                ; stage 0, line 7
    { abs r9, r7                                     ; stage 1, line 8
      ld.i16 r6, [r2], 2                             ; stage 0, line 7
      shl r7, r6, 1 }                                ; stage 0, line 7
    { add r4, r9, r4                                 ; stage 1, line 8
      ld.i16 r7, [r7 + 8] }                          ; stage 0, line 7
    { st.i32 r8, [r3], 4                             ; stage 1, line 7
      add r5, r5, 1 }                                ; stage 0, line 6
    loopend0
L6_epilog:
    nop
    { mul r8, r6, r7                                 ; stage 1, line 7
      sub r7, r6, r1 }                               ; stage 1, line 8
    abs r9, r7                                       ; stage 1, line 8
    add r4, r9, r4                                   ; stage 1, line 8
    st.i32 r8, [r3], 4                               ; stage 1, line 7
L6_done:
    { st.i32 r4, [r12 + 24]                          ; line 6
      barrier }                                      ; line 6
    ld.i32 r13, [24]                                 ; line 6
    ld.i32 r8, [28]                                  ; line 6
    ld.i32 r18, [32]                                 ; line 6
    ld.i32 r26, [36]                                 ; line 6
    { ld.i32 r20, [40]                               ; line 6
      add r23, r13, r8 }                             ; line 6
    { ld.i32 r28, [44]                               ; line 6
      add r31, r23, r18 }                            ; line 6
    { ld.i32 r21, [48]                               ; line 6
      add r10, r31, r26 }                            ; line 6
    { ld.i32 r29, [52]                               ; line 6
      add r24, r10, r20 }                            ; line 6
    add r19, r24, r28                                ; line 6
    add r22, r19, r21                                ; line 6
    { add r0, r29, r22                               ; line 6
      halt }
L6_few:
    { loop0 r8
      mov r16, 0 }                                   ; line 6
    mov r17, 0                                       ; line 6
L6_short:
    loopstart0
    { add r26, r9, r17                               ; line 6
      ld.i16 r27, [r1], 2                            ; line 7
      add r17, r17, 1 }                              ; line 6
    and r28, r26, 3                                  ; line 7
    shl r29, r28, 1                                  ; line 7
    { ld.i16 r30, [r29 + 8]                          ; line 7
      sub r31, r27, r0 }                             ; line 8
    abs r10, r31                                     ; line 8
    add r16, r10, r16                                ; line 8
    mul r11, r27, r30                                ; line 7
    nop
    nop
    st.i32 r11, [r3], 4                              ; line 7
    loopend0
L6_short_end:
    { mov r4, r16
      jump L6_done }
