.format 1
.target mesh4x4
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x bank 1
.array y bank 2
.table WEIGHT: i16[4] bank 3 at 8
    .data 3, -5, 7, 11
.argument [24] bank 0 = n
.argument [28] bank 1 = &x
.argument [32] bank 2 = &y
.result [36] bank 0

    { (0,0) ld.i32 out, [24]                         ; n
      (0,2) mov r0, 0                                ; line 6, 0
      (1,0) ld.i32 r0, [28]                          ; &x
      (2,0) ld.i32 r0, [32]                          ; &y
      (2,3) mov r0, 0 }                              ; line 6, 0
    (0,0) add r7, out, -4
    { (0,0) loop0 r7
      (0,1) ld.i32 out, [24] }                       ; n
    { (0,0) ld.i32 r0, [24]                          ; n
      (0,1) blt 3, out, L6_prolog }

; fewer than 4 iterations: one at a time
L6_short:
    (0,0) loop0 r0
L6_single:
    loopstart0
    (2,3) mov out, r0                                ; first i
    { (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,3) and out, north, 3 }                      ; stage 0, line 7, i & 3
    { (1,0) ld.i16 out, [r0], 2                      ; stage 1, line 7, x[i]
      (3,2) shl out, east, 1 }                       ; stage 1, line 7, shl
    { (0,0) sub out, south, r0                       ; stage 2, line 8, x[i] - n
      (1,1) mov out, west                            ; stage 2, line 7, x[i]
      (3,1) ld.i16 out, [east + 8] }                 ; stage 2, line 7, WEIGHT[i & 3]
    { (0,1) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (2,1) mul out, north, south }                  ; stage 3, line 7, .. * WEIGHT[i & 3]
    { (0,2) add r0, west, r0                         ; stage 4, line 8, total
      (2,0) st.i32 east, [r0], 4 }                   ; stage 4, line 7, y[i] =
    loopend0
L6_skip:
    (0,0) jump L6_done
L6_prolog:
    (2,3) mov out, r0                                ; first i
    { (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,3) and out, north, 3 }                      ; stage 0, line 7, i & 3
    { (1,0) ld.i16 out, [r0], 2                      ; stage 1, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,2) shl out, east, 1                         ; stage 1, line 7, shl
      (3,3) and out, north, 3 }                      ; stage 0, line 7, i & 3
    { (0,0) sub out, south, r0                       ; stage 2, line 8, x[i] - n
      (1,0) ld.i16 out, [r0], 2                      ; stage 1, line 7, x[i]
      (1,1) mov out, west                            ; stage 2, line 7, x[i]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,1) ld.i16 out, [east + 8]                   ; stage 2, line 7, WEIGHT[i & 3]
      (3,2) shl out, east, 1                         ; stage 1, line 7, shl
      (3,3) and out, north, 3 }                      ; stage 0, line 7, i & 3
    { (0,0) sub out, south, r0                       ; stage 2, line 8, x[i] - n
      (0,1) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (1,0) ld.i16 out, [r0], 2                      ; stage 1, line 7, x[i]
      (1,1) mov out, west                            ; stage 2, line 7, x[i]
      (2,1) mul out, north, south                    ; stage 3, line 7, .. * WEIGHT[i & 3]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,1) ld.i16 out, [east + 8]                   ; stage 2, line 7, WEIGHT[i & 3]
      (3,2) shl out, east, 1                         ; stage 1, line 7, shl
      (3,3) and out, north, 3 }                      ; stage 0, line 7, i & 3

; II 1, 5 stages
L6_kernel:
    loopstart0
    { (0,0) sub out, south, r0                       ; stage 2, line 8, x[i] - n
      (0,1) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (0,2) add r0, west, r0                         ; stage 4, line 8, total
      (1,0) ld.i16 out, [r0], 2                      ; stage 1, line 7, x[i]
      (1,1) mov out, west                            ; stage 2, line 7, x[i]
      (2,0) st.i32 east, [r0], 4                     ; stage 4, line 7, y[i] =
      (2,1) mul out, north, south                    ; stage 3, line 7, .. * WEIGHT[i & 3]
      (2,3) add r0, r0, 1                            ; stage 0, line 6, i
      (3,1) ld.i16 out, [east + 8]                   ; stage 2, line 7, WEIGHT[i & 3]
      (3,2) shl out, east, 1                         ; stage 1, line 7, shl
      (3,3) and out, north, 3 }                      ; stage 0, line 7, i & 3
    loopend0
L6_epilog:
    { (0,0) sub out, south, r0                       ; stage 2, line 8, x[i] - n
      (0,1) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (0,2) add r0, west, r0                         ; stage 4, line 8, total
      (1,0) ld.i16 out, [r0], 2                      ; stage 1, line 7, x[i]
      (1,1) mov out, west                            ; stage 2, line 7, x[i]
      (2,0) st.i32 east, [r0], 4                     ; stage 4, line 7, y[i] =
      (2,1) mul out, north, south                    ; stage 3, line 7, .. * WEIGHT[i & 3]
      (3,1) ld.i16 out, [east + 8]                   ; stage 2, line 7, WEIGHT[i & 3]
      (3,2) shl out, east, 1 }                       ; stage 1, line 7, shl
    { (0,0) sub out, south, r0                       ; stage 2, line 8, x[i] - n
      (0,1) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (0,2) add r0, west, r0                         ; stage 4, line 8, total
      (1,1) mov out, west                            ; stage 2, line 7, x[i]
      (2,0) st.i32 east, [r0], 4                     ; stage 4, line 7, y[i] =
      (2,1) mul out, north, south                    ; stage 3, line 7, .. * WEIGHT[i & 3]
      (3,1) ld.i16 out, [east + 8] }                 ; stage 2, line 7, WEIGHT[i & 3]
    { (0,1) abs out, west                            ; stage 3, line 8, abs(x[i] - n)
      (0,2) add r0, west, r0                         ; stage 4, line 8, total
      (2,0) st.i32 east, [r0], 4                     ; stage 4, line 7, y[i] =
      (2,1) mul out, north, south }                  ; stage 3, line 7, .. * WEIGHT[i & 3]
    { (0,2) add r0, west, r0                         ; stage 4, line 8, total
      (2,0) st.i32 east, [r0], 4 }                   ; stage 4, line 7, y[i] =
L6_done:
    (0,2) mov out, r0                                ; total
    { (0,0) halt
      (0,1) st.i32 east, [36] }
