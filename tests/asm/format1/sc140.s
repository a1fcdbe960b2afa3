.format 1
.target sc140
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x
.array y
.table WEIGHT: i16[4] at 8
    .data 3, -5, 7, 11
.argument d0 = n
.argument r0 = &x
.argument r1 = &y
.result d0

    cmplt #4,d0
    nop
    bt L6_few
L6_prolog:
    [ add #-3,d0,d1
      tfr #0,d2                                      ; line 6
      tfra r1,r2
      tfr #0,d3 ]                                    ; line 6
    [ doen0 d1
      and #3,d2,d5                                   ; stage 0, line 7
      add #1,d2,d4                                   ; stage 0, line 6
      move.w (r0)+,d1 ]                              ; stage 1, line 7
    [ asll #1,d5,d5                                  ; stage 0, line 7
      sub d0,d1,d7 ]                                 ; stage 2, line 8
    [ move.l d5,r1                                   ; stage 1, line 7
      and #3,d4,d5                                   ; stage 0, line 7
      add #1,d4,d4 ]                                 ; stage 0, line 6
    asll #1,d5,d5                                    ; stage 0, line 7
    [ move.w (r1+8),d6                               ; stage 2, line 7
      move.l d5,r1                                   ; stage 1, line 7
      and #3,d4,d5                                   ; stage 0, line 7
      add #1,d4,d4 ]                                 ; stage 0, line 6
    [ impy d1,d6,d2                                  ; stage 2, line 7
      abs d7,d6                                      ; stage 2, line 8
      move.w (r0)+,d1                                ; stage 1, line 7
      asll #1,d5,d5 ]                                ; stage 0, line 7
L6_kernel:
    loopstart0
    [ add d6,d3,d3                                   ; stage 3, line 8
      move.w (r1+8),d6                               ; stage 2, line 7
      sub d0,d1,d7                                   ; stage 2, line 8
      move.l d5,r1                                   ; stage 1, line 7
      and #3,d4,d5 ]                                 ; stage 0, line 7
    [ move.l d2,(r2)+                                ; stage 3, line 7
      impy d1,d6,d2                                  ; stage 2, line 7
      abs d7,d6                                      ; stage 2, line 8
      move.w (r0)+,d1                                ; stage 1, line 7
      asll #1,d5,d5                                  ; stage 0, line 7
      add #1,d4,d4 ]                                 ; stage 0, line 6
    loopend0
L6_epilog:
    [ add d6,d3,d3                                   ; stage 3, line 8
      move.w (r1+8),d6                               ; stage 2, line 7
      sub d0,d1,d7                                   ; stage 2, line 8
      move.l d5,r1 ]                                 ; stage 1, line 7
    [ move.l d2,(r2)+                                ; stage 3, line 7
      impy d1,d6,d2                                  ; stage 2, line 7
      abs d7,d6                                      ; stage 2, line 8
      move.w (r0)+,d1 ]                              ; stage 1, line 7
    [ add d6,d3,d3                                   ; stage 3, line 8
      move.w (r1+8),d6                               ; stage 2, line 7
      sub d0,d1,d7                                   ; stage 2, line 8
      move.l d2,(r2)+ ]                              ; stage 3, line 7
    [ impy d1,d6,d2                                  ; stage 2, line 7
      abs d7,d6 ]                                    ; stage 2, line 8
    [ add d6,d3,d3                                   ; stage 3, line 8
      move.l d2,(r2)+ ]                              ; stage 3, line 7
L6_done:
    [ tfr d3,d0
      stop ]
L6_few:
    [ doen0 d0
      tfr #0,d8                                      ; line 6
      tfr #0,d9 ]                                    ; line 6
    skipls L6_short_end
L6_short:
    loopstart0
    [ move.w (r0)+,d12                               ; line 7
      and #3,d9,d13                                  ; line 7
      add #1,d9,d9 ]                                 ; line 6
    asll #1,d13,d13                                  ; line 7
    move.l d13,r4                                    ; line 7
    nop
    move.w (r4+8),d13                                ; line 7
    [ impy d12,d13,d13                               ; line 7
      sub d0,d12,d12 ]                               ; line 8
    [ move.l d13,(r1)+                               ; line 7
      abs d12,d13 ]                                  ; line 8
    add d13,d8,d8                                    ; line 8
    loopend0
L6_short_end:
    [ tfr d8,d3
      bra L6_done ]
