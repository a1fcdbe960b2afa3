.format 1
.target torus4x4
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x
.array y
.table WEIGHT: i16[4] at 8
    .data 3, -5, 7, 11
.argument [24] = n
.argument [28] = &x
.argument [32] = &y
.result [36]

    { (0,0) ld.i32 out, [24]                         ; n
      (0,3) ld.i32 r0, [24]                          ; n
      (1,2) ld.i32 r0, [32]                          ; &y
      (2,2) mov r0, 0                                ; line 6, 0
      (2,3) mov r0, 0 }                              ; line 6, 0
    (0,0) add r3, out, -5
    (0,0) loop0 r3
    { (0,0) ld.i32 r0, [28]                          ; &x
      (0,2) blt 4, east, L6_prolog }

; fewer than 5 iterations: one at a time
L6_short:
    (0,3) loop0 r0
L6_single:
    loopstart0
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (2,2) mov out, r0 }                            ; first i
    { (0,3) sub out, east, r0                        ; stage 1, line 8, x[i] - n
      (1,0) mov out, north                           ; stage 1, line 7, x[i]
      (2,2) add r0, r0, 1                            ; stage 1, line 6, i
      (3,2) and out, north, 3 }                      ; stage 1, line 7, i & 3
    { (1,3) abs out, north                           ; stage 2, line 8, abs(x[i] - n)
      (2,0) mov out, north                           ; stage 2, line 7, x[i]
      (3,1) shl out, east, 1 }                       ; stage 2, line 7, shl
    { (0,1) ld.i16 out, [north + 8]                  ; stage 3, line 7, WEIGHT[i & 3]
      (2,1) mov out, west                            ; stage 3, line 7, x[i]
      (2,3) add r0, north, r0 }                      ; stage 3, line 8, total
    (1,1) mul out, north, south                      ; stage 4, line 7, .. * WEIGHT[i & 3]
    (1,2) st.i32 west, [r0], 4                       ; stage 5, line 7, y[i] =
    loopend0
L6_skip:
    (0,0) jump L6_done
L6_prolog:
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (2,2) mov out, r0 }                            ; first i
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,3) sub out, east, r0                        ; stage 1, line 8, x[i] - n
      (1,0) mov out, north                           ; stage 1, line 7, x[i]
      (2,2) add r0, r0, 1                            ; stage 1, line 6, i
      (3,2) and out, north, 3 }                      ; stage 1, line 7, i & 3
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,3) sub out, east, r0                        ; stage 1, line 8, x[i] - n
      (1,0) mov out, north                           ; stage 1, line 7, x[i]
      (1,3) abs out, north                           ; stage 2, line 8, abs(x[i] - n)
      (2,0) mov out, north                           ; stage 2, line 7, x[i]
      (2,2) add r0, r0, 1                            ; stage 1, line 6, i
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, north, 3 }                      ; stage 1, line 7, i & 3
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) ld.i16 out, [north + 8]                  ; stage 3, line 7, WEIGHT[i & 3]
      (0,3) sub out, east, r0                        ; stage 1, line 8, x[i] - n
      (1,0) mov out, north                           ; stage 1, line 7, x[i]
      (1,3) abs out, north                           ; stage 2, line 8, abs(x[i] - n)
      (2,0) mov out, north                           ; stage 2, line 7, x[i]
      (2,1) mov out, west                            ; stage 3, line 7, x[i]
      (2,2) add r0, r0, 1                            ; stage 1, line 6, i
      (2,3) add r0, north, r0                        ; stage 3, line 8, total
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, north, 3 }                      ; stage 1, line 7, i & 3
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) ld.i16 out, [north + 8]                  ; stage 3, line 7, WEIGHT[i & 3]
      (0,3) sub out, east, r0                        ; stage 1, line 8, x[i] - n
      (1,0) mov out, north                           ; stage 1, line 7, x[i]
      (1,1) mul out, north, south                    ; stage 4, line 7, .. * WEIGHT[i & 3]
      (1,3) abs out, north                           ; stage 2, line 8, abs(x[i] - n)
      (2,0) mov out, north                           ; stage 2, line 7, x[i]
      (2,1) mov out, west                            ; stage 3, line 7, x[i]
      (2,2) add r0, r0, 1                            ; stage 1, line 6, i
      (2,3) add r0, north, r0                        ; stage 3, line 8, total
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, north, 3 }                      ; stage 1, line 7, i & 3

; II 1, 6 stages
L6_kernel:
    loopstart0
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) ld.i16 out, [north + 8]                  ; stage 3, line 7, WEIGHT[i & 3]
      (0,3) sub out, east, r0                        ; stage 1, line 8, x[i] - n
      (1,0) mov out, north                           ; stage 1, line 7, x[i]
      (1,1) mul out, north, south                    ; stage 4, line 7, .. * WEIGHT[i & 3]
      (1,2) st.i32 west, [r0], 4                     ; stage 5, line 7, y[i] =
      (1,3) abs out, north                           ; stage 2, line 8, abs(x[i] - n)
      (2,0) mov out, north                           ; stage 2, line 7, x[i]
      (2,1) mov out, west                            ; stage 3, line 7, x[i]
      (2,2) add r0, r0, 1                            ; stage 1, line 6, i
      (2,3) add r0, north, r0                        ; stage 3, line 8, total
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, north, 3 }                      ; stage 1, line 7, i & 3
    loopend0
L6_epilog:
    { (0,1) ld.i16 out, [north + 8]                  ; stage 3, line 7, WEIGHT[i & 3]
      (0,3) sub out, east, r0                        ; stage 1, line 8, x[i] - n
      (1,0) mov out, north                           ; stage 1, line 7, x[i]
      (1,1) mul out, north, south                    ; stage 4, line 7, .. * WEIGHT[i & 3]
      (1,2) st.i32 west, [r0], 4                     ; stage 5, line 7, y[i] =
      (1,3) abs out, north                           ; stage 2, line 8, abs(x[i] - n)
      (2,0) mov out, north                           ; stage 2, line 7, x[i]
      (2,1) mov out, west                            ; stage 3, line 7, x[i]
      (2,2) add r0, r0, 1                            ; stage 1, line 6, i
      (2,3) add r0, north, r0                        ; stage 3, line 8, total
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, north, 3 }                      ; stage 1, line 7, i & 3
    { (0,1) ld.i16 out, [north + 8]                  ; stage 3, line 7, WEIGHT[i & 3]
      (1,1) mul out, north, south                    ; stage 4, line 7, .. * WEIGHT[i & 3]
      (1,2) st.i32 west, [r0], 4                     ; stage 5, line 7, y[i] =
      (1,3) abs out, north                           ; stage 2, line 8, abs(x[i] - n)
      (2,0) mov out, north                           ; stage 2, line 7, x[i]
      (2,1) mov out, west                            ; stage 3, line 7, x[i]
      (2,3) add r0, north, r0                        ; stage 3, line 8, total
      (3,1) shl out, east, 1 }                       ; stage 2, line 7, shl
    { (0,1) ld.i16 out, [north + 8]                  ; stage 3, line 7, WEIGHT[i & 3]
      (1,1) mul out, north, south                    ; stage 4, line 7, .. * WEIGHT[i & 3]
      (1,2) st.i32 west, [r0], 4                     ; stage 5, line 7, y[i] =
      (2,1) mov out, west                            ; stage 3, line 7, x[i]
      (2,3) add r0, north, r0 }                      ; stage 3, line 8, total
    { (1,1) mul out, north, south                    ; stage 4, line 7, .. * WEIGHT[i & 3]
      (1,2) st.i32 west, [r0], 4 }                   ; stage 5, line 7, y[i] =
    (1,2) st.i32 west, [r0], 4                       ; stage 5, line 7, y[i] =
L6_done:
    { (0,0) halt
      (2,3) st.i32 r0, [36] }
