.format 1
.target openedge
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x
.array y
.table WEIGHT: i16[4] at 8
    .data 3, -5, 7, 11
.argument [32] = n
.argument [36] = &x
.argument [40] = &y
.result [44]

    { (0,0) LWI R0, 32                               ; n
      (0,1) SADD ROUT, 2, ZERO                       ; 2
      (1,3) LWI R0, 36                               ; &x
      (2,0) LWI ROUT, 32                             ; n
      (2,2) LWI R0, 40                               ; &y
      (2,3) SADD R0, ZERO, ZERO                      ; line 6, 0
      (3,2) SADD R0, ZERO, ZERO }                    ; line 6, 0
    { (0,0) BLT RCR, R0, L6_prolog
      (2,0) SADD R0, ROUT, ZERO }                    ; count

; fewer than 3 iterations: one at a time
L6_short:
    (0,0) SADD R3, R0, ZERO                          ; n
    (0,0) BGE ZERO, R0, L6_skip
L6_single:
    { (1,3) SADD ROUT, R0, ZERO                      ; first &x
      (2,0) SADD R0, R0, -1                          ; stage 0, SADD
      (3,2) SADD ROUT, R0, ZERO }                    ; first i
    { (1,0) LWI ROUT, RCL                            ; stage 0, line 7, x[i]
      (3,1) LAND ROUT, RCR, 3 }                      ; stage 0, line 7, i & 3
    { (0,0) SSUB ROUT, RCB, R0                       ; stage 1, line 8, x[i] - n
      (0,1) SLT ROUT, RCT, 2                         ; stage 1, line 7, SLT
      (1,3) SADD R0, R0, 4                           ; stage 1, line 7, &x
      (3,2) SADD R0, R0, 1 }                         ; stage 1, line 6, i
    { (0,1) SADD ROUT, ROUT, 8                       ; stage 1, line 7, SADD
      (1,1) SADD ROUT, RCL, ZERO                     ; stage 1, line 7, x[i]
      (3,0) SRA ROUT, RCB, 31 }                      ; stage 1, line 8, abs(x[i] - n)
    { (0,0) SADD R3, R3, -1
      (2,2) SADD ROUT, R0, ZERO                      ; first &y
      (3,0) LXOR ROUT, RCB, ROUT                     ; stage 2, line 8, abs(x[i] - n)
      (3,1) LWI ROUT, RCB                            ; stage 2, line 7, WEIGHT[i & 3]
      (3,3) SADD ROUT, RCR, ZERO }                   ; stage 2, line 8, abs(x[i] - n)
    { (2,1) SMUL ROUT, RCB, RCT                      ; stage 2, line 7, .. * WEIGHT[i & 3]
      (3,3) SSUB ROUT, RCR, ROUT }                   ; stage 2, line 8, abs(x[i] - n)
    { (0,0) BNE R3, ZERO, L6_single
      (2,1) SWI ROUT, RCR                            ; stage 3, line 7, y[i] =
      (2,2) SADD R0, R0, 4                           ; stage 3, line 7, &y
      (2,3) SADD R0, RCB, R0 }                       ; stage 3, line 8, total
L6_skip:
    (0,0) BEQ ZERO, ZERO, L6_done
L6_prolog:
    { (1,3) SADD ROUT, R0, ZERO                      ; first &x
      (2,0) SADD R0, R0, -1                          ; stage 0, SADD
      (3,2) SADD ROUT, R0, ZERO }                    ; first i
    { (1,0) LWI ROUT, RCL                            ; stage 0, line 7, x[i]
      (3,1) LAND ROUT, RCR, 3 }                      ; stage 0, line 7, i & 3
    { (0,0) SSUB ROUT, RCB, R0                       ; stage 1, line 8, x[i] - n
      (0,1) SLT ROUT, RCT, 2                         ; stage 1, line 7, SLT
      (1,3) SADD R0, R0, 4                           ; stage 1, line 7, &x
      (2,0) SADD R0, R0, -1                          ; stage 0, SADD
      (3,2) SADD R0, R0, 1 }                         ; stage 1, line 6, i
    { (0,1) SADD ROUT, ROUT, 8                       ; stage 1, line 7, SADD
      (1,0) LWI ROUT, RCL                            ; stage 0, line 7, x[i]
      (1,1) SADD ROUT, RCL, ZERO                     ; stage 1, line 7, x[i]
      (3,0) SRA ROUT, RCB, 31                        ; stage 1, line 8, abs(x[i] - n)
      (3,1) LAND ROUT, RCR, 3 }                      ; stage 0, line 7, i & 3
    { (0,0) SSUB ROUT, RCB, R0                       ; stage 1, line 8, x[i] - n
      (0,1) SLT ROUT, RCT, 2                         ; stage 1, line 7, SLT
      (1,3) SADD R0, R0, 4                           ; stage 1, line 7, &x
      (2,0) SADD R0, R0, -1                          ; stage 0, SADD
      (2,2) SADD ROUT, R0, ZERO                      ; first &y
      (3,0) LXOR ROUT, RCB, ROUT                     ; stage 2, line 8, abs(x[i] - n)
      (3,1) LWI ROUT, RCB                            ; stage 2, line 7, WEIGHT[i & 3]
      (3,2) SADD R0, R0, 1                           ; stage 1, line 6, i
      (3,3) SADD ROUT, RCR, ZERO }                   ; stage 2, line 8, abs(x[i] - n)
    { (0,1) SADD ROUT, ROUT, 8                       ; stage 1, line 7, SADD
      (1,0) LWI ROUT, RCL                            ; stage 0, line 7, x[i]
      (1,1) SADD ROUT, RCL, ZERO                     ; stage 1, line 7, x[i]
      (2,0) BEQ R0, ZERO, L6_epilog                  ; stage 0
      (2,1) SMUL ROUT, RCB, RCT                      ; stage 2, line 7, .. * WEIGHT[i & 3]
      (3,0) SRA ROUT, RCB, 31                        ; stage 1, line 8, abs(x[i] - n)
      (3,1) LAND ROUT, RCR, 3                        ; stage 0, line 7, i & 3
      (3,3) SSUB ROUT, RCR, ROUT }                   ; stage 2, line 8, abs(x[i] - n)

; II 2, 4 stages
L6_kernel:
    { (0,0) SSUB ROUT, RCB, R0                       ; stage 1, line 8, x[i] - n
      (0,1) SLT ROUT, RCT, 2                         ; stage 1, line 7, SLT
      (1,3) SADD R0, R0, 4                           ; stage 1, line 7, &x
      (2,0) SADD R0, R0, -1                          ; stage 0, SADD
      (2,1) SWI ROUT, RCR                            ; stage 3, line 7, y[i] =
      (2,2) SADD R0, R0, 4                           ; stage 3, line 7, &y
      (2,3) SADD R0, RCB, R0                         ; stage 3, line 8, total
      (3,0) LXOR ROUT, RCB, ROUT                     ; stage 2, line 8, abs(x[i] - n)
      (3,1) LWI ROUT, RCB                            ; stage 2, line 7, WEIGHT[i & 3]
      (3,2) SADD R0, R0, 1                           ; stage 1, line 6, i
      (3,3) SADD ROUT, RCR, ZERO }                   ; stage 2, line 8, abs(x[i] - n)
    { (0,1) SADD ROUT, ROUT, 8                       ; stage 1, line 7, SADD
      (1,0) LWI ROUT, RCL                            ; stage 0, line 7, x[i]
      (1,1) SADD ROUT, RCL, ZERO                     ; stage 1, line 7, x[i]
      (2,0) BNE R0, ZERO, L6_kernel                  ; stage 0, BNE
      (2,1) SMUL ROUT, RCB, RCT                      ; stage 2, line 7, .. * WEIGHT[i & 3]
      (3,0) SRA ROUT, RCB, 31                        ; stage 1, line 8, abs(x[i] - n)
      (3,1) LAND ROUT, RCR, 3                        ; stage 0, line 7, i & 3
      (3,3) SSUB ROUT, RCR, ROUT }                   ; stage 2, line 8, abs(x[i] - n)
L6_epilog:
    { (0,0) SSUB ROUT, RCB, R0                       ; stage 1, line 8, x[i] - n
      (0,1) SLT ROUT, RCT, 2                         ; stage 1, line 7, SLT
      (1,3) SADD R0, R0, 4                           ; stage 1, line 7, &x
      (2,1) SWI ROUT, RCR                            ; stage 3, line 7, y[i] =
      (2,2) SADD R0, R0, 4                           ; stage 3, line 7, &y
      (2,3) SADD R0, RCB, R0                         ; stage 3, line 8, total
      (3,0) LXOR ROUT, RCB, ROUT                     ; stage 2, line 8, abs(x[i] - n)
      (3,1) LWI ROUT, RCB                            ; stage 2, line 7, WEIGHT[i & 3]
      (3,2) SADD R0, R0, 1                           ; stage 1, line 6, i
      (3,3) SADD ROUT, RCR, ZERO }                   ; stage 2, line 8, abs(x[i] - n)
    { (0,1) SADD ROUT, ROUT, 8                       ; stage 1, line 7, SADD
      (1,1) SADD ROUT, RCL, ZERO                     ; stage 1, line 7, x[i]
      (2,1) SMUL ROUT, RCB, RCT                      ; stage 2, line 7, .. * WEIGHT[i & 3]
      (3,0) SRA ROUT, RCB, 31                        ; stage 1, line 8, abs(x[i] - n)
      (3,3) SSUB ROUT, RCR, ROUT }                   ; stage 2, line 8, abs(x[i] - n)
    { (2,1) SWI ROUT, RCR                            ; stage 3, line 7, y[i] =
      (2,2) SADD R0, R0, 4                           ; stage 3, line 7, &y
      (2,3) SADD R0, RCB, R0                         ; stage 3, line 8, total
      (3,0) LXOR ROUT, RCB, ROUT                     ; stage 2, line 8, abs(x[i] - n)
      (3,1) LWI ROUT, RCB                            ; stage 2, line 7, WEIGHT[i & 3]
      (3,3) SADD ROUT, RCR, ZERO }                   ; stage 2, line 8, abs(x[i] - n)
    { (2,1) SMUL ROUT, RCB, RCT                      ; stage 2, line 7, .. * WEIGHT[i & 3]
      (3,3) SSUB ROUT, RCR, ROUT }                   ; stage 2, line 8, abs(x[i] - n)
    { (2,1) SWI ROUT, RCR                            ; stage 3, line 7, y[i] =
      (2,2) SADD R0, R0, 4                           ; stage 3, line 7, &y
      (2,3) SADD R0, RCB, R0 }                       ; stage 3, line 8, total
L6_done:
    { (0,0) EXIT
      (2,3) SWI R0, 44 }
