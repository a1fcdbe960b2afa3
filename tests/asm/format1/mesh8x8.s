.format 1
.target mesh8x8
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x bank 0
.array y bank 1
.table WEIGHT: i16[4] bank 3 at 8
    .data 3, -5, 7, 11
.argument [24] bank 0 = n
.argument [28] bank 0 = &x
.argument [32] bank 1 = &y
.result [36] bank 1

    { (0,0) ld.i32 out, [24]                         ; n
      (1,0) ld.i32 r0, [32]                          ; &y
      (1,3) mov r0, 0                                ; line 6, 0
      (2,3) mov r0, 0 }                              ; line 6, 0
    { (0,0) add r7, out, -6
      (0,1) mov out, west }                          ; n
    { (0,0) loop0 r7
      (0,2) mov r0, west }                           ; n
    { (0,0) ld.i32 r0, [28]                          ; &x
      (0,2) blt 5, r0, L6_prolog }

; fewer than 6 iterations: one at a time
L6_short:
    (0,2) loop0 r0
L6_single:
    loopstart0
    (2,3) mov out, r0                                ; first i
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,3) mov out, north }                         ; stage 1, line 6, i
    { (0,1) mov out, west                            ; stage 1, line 7, x[i]
      (3,2) and out, east, 3 }                       ; stage 1, line 7, i & 3
    { (0,2) sub out, west, r0                        ; stage 2, line 8, x[i] - n
      (1,1) mov out, north                           ; stage 2, line 7, x[i]
      (3,1) shl out, east, 1 }                       ; stage 2, line 7, shl
    { (0,3) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (2,1) mov out, north                           ; stage 3, line 7, x[i]
      (3,0) ld.i16 out, [east + 8] }                 ; stage 3, line 7, WEIGHT[i & 3]
    { (1,3) add r0, north, r0                        ; stage 4, line 8, total
      (2,0) mul out, east, south }                   ; stage 4, line 7, .. * WEIGHT[i & 3]
    nop
    (1,0) st.i32 south, [r0], 4                      ; stage 6, line 7, y[i] =
    loopend0
L6_skip:
    (0,0) jump L6_done
L6_prolog:
    (2,3) mov out, r0                                ; first i
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,3) mov out, north }                         ; stage 1, line 6, i
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) mov out, west                            ; stage 1, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,2) and out, east, 3                         ; stage 1, line 7, i & 3
      (3,3) mov out, north }                         ; stage 1, line 6, i
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) mov out, west                            ; stage 1, line 7, x[i]
      (0,2) sub out, west, r0                        ; stage 2, line 8, x[i] - n
      (1,1) mov out, north                           ; stage 2, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, east, 3                         ; stage 1, line 7, i & 3
      (3,3) mov out, north }                         ; stage 1, line 6, i
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) mov out, west                            ; stage 1, line 7, x[i]
      (0,2) sub out, west, r0                        ; stage 2, line 8, x[i] - n
      (0,3) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (1,1) mov out, north                           ; stage 2, line 7, x[i]
      (2,1) mov out, north                           ; stage 3, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,0) ld.i16 out, [east + 8]                   ; stage 3, line 7, WEIGHT[i & 3]
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, east, 3                         ; stage 1, line 7, i & 3
      (3,3) mov out, north }                         ; stage 1, line 6, i
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) mov out, west                            ; stage 1, line 7, x[i]
      (0,2) sub out, west, r0                        ; stage 2, line 8, x[i] - n
      (0,3) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (1,1) mov out, north                           ; stage 2, line 7, x[i]
      (1,3) add r0, north, r0                        ; stage 4, line 8, total
      (2,0) mul out, east, south                     ; stage 4, line 7, .. * WEIGHT[i & 3]
      (2,1) mov out, north                           ; stage 3, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,0) ld.i16 out, [east + 8]                   ; stage 3, line 7, WEIGHT[i & 3]
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, east, 3                         ; stage 1, line 7, i & 3
      (3,3) mov out, north }                         ; stage 1, line 6, i
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) mov out, west                            ; stage 1, line 7, x[i]
      (0,2) sub out, west, r0                        ; stage 2, line 8, x[i] - n
      (0,3) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (1,1) mov out, north                           ; stage 2, line 7, x[i]
      (1,3) add r0, north, r0                        ; stage 4, line 8, total
      (2,0) mul out, east, south                     ; stage 4, line 7, .. * WEIGHT[i & 3]
      (2,1) mov out, north                           ; stage 3, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,0) ld.i16 out, [east + 8]                   ; stage 3, line 7, WEIGHT[i & 3]
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, east, 3                         ; stage 1, line 7, i & 3
      (3,3) mov out, north }                         ; stage 1, line 6, i

; II 1, 7 stages
L6_kernel:
    loopstart0
    { (0,0) ld.i16 out, [r0], 2                      ; stage 0, line 7, x[i]
      (0,1) mov out, west                            ; stage 1, line 7, x[i]
      (0,2) sub out, west, r0                        ; stage 2, line 8, x[i] - n
      (0,3) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (1,0) st.i32 south, [r0], 4                    ; stage 6, line 7, y[i] =
      (1,1) mov out, north                           ; stage 2, line 7, x[i]
      (1,3) add r0, north, r0                        ; stage 4, line 8, total
      (2,0) mul out, east, south                     ; stage 4, line 7, .. * WEIGHT[i & 3]
      (2,1) mov out, north                           ; stage 3, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,0) ld.i16 out, [east + 8]                   ; stage 3, line 7, WEIGHT[i & 3]
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, east, 3                         ; stage 1, line 7, i & 3
      (3,3) mov out, north }                         ; stage 1, line 6, i
    loopend0
L6_epilog:
    { (0,1) mov out, west                            ; stage 1, line 7, x[i]
      (0,2) sub out, west, r0                        ; stage 2, line 8, x[i] - n
      (0,3) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (1,0) st.i32 south, [r0], 4                    ; stage 6, line 7, y[i] =
      (1,1) mov out, north                           ; stage 2, line 7, x[i]
      (1,3) add r0, north, r0                        ; stage 4, line 8, total
      (2,0) mul out, east, south                     ; stage 4, line 7, .. * WEIGHT[i & 3]
      (2,1) mov out, north                           ; stage 3, line 7, x[i]
      (3,0) ld.i16 out, [east + 8]                   ; stage 3, line 7, WEIGHT[i & 3]
      (3,1) shl out, east, 1                         ; stage 2, line 7, shl
      (3,2) and out, east, 3 }                       ; stage 1, line 7, i & 3
    { (0,2) sub out, west, r0                        ; stage 2, line 8, x[i] - n
      (0,3) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (1,0) st.i32 south, [r0], 4                    ; stage 6, line 7, y[i] =
      (1,1) mov out, north                           ; stage 2, line 7, x[i]
      (1,3) add r0, north, r0                        ; stage 4, line 8, total
      (2,0) mul out, east, south                     ; stage 4, line 7, .. * WEIGHT[i & 3]
      (2,1) mov out, north                           ; stage 3, line 7, x[i]
      (3,0) ld.i16 out, [east + 8]                   ; stage 3, line 7, WEIGHT[i & 3]
      (3,1) shl out, east, 1 }                       ; stage 2, line 7, shl
    { (0,3) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (1,0) st.i32 south, [r0], 4                    ; stage 6, line 7, y[i] =
      (1,3) add r0, north, r0                        ; stage 4, line 8, total
      (2,0) mul out, east, south                     ; stage 4, line 7, .. * WEIGHT[i & 3]
      (2,1) mov out, north                           ; stage 3, line 7, x[i]
      (3,0) ld.i16 out, [east + 8] }                 ; stage 3, line 7, WEIGHT[i & 3]
    { (1,0) st.i32 south, [r0], 4                    ; stage 6, line 7, y[i] =
      (1,3) add r0, north, r0                        ; stage 4, line 8, total
      (2,0) mul out, east, south }                   ; stage 4, line 7, .. * WEIGHT[i & 3]
    (1,0) st.i32 south, [r0], 4                      ; stage 6, line 7, y[i] =
    (1,0) st.i32 south, [r0], 4                      ; stage 6, line 7, y[i] =
L6_done:
    (1,3) mov out, r0                                ; total
    (1,2) mov out, east                              ; total
    (1,1) mov out, east                              ; total
    { (0,0) halt
      (1,0) st.i32 east, [36] }
