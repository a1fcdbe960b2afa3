.format 1
.target cambricon
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x
.array y
.table WEIGHT: i16[4] at 8
    .data 3, -5, 7, 11
.argument $0 = n
.argument $1 = &x
.argument $2 = &y
.result $0

    SLT $3,$0,#2
    CB.NZ L6_few,$3
L6_prolog:
    [ SMOVE $4,$0
      SMOVE $5,#0 ]                                  ; line 6
    [ SAND $6,$5,#3                                  ; stage 0, line 7
      SMOVE $9,$2 ]
    [ SSL $7,$6,#1                                   ; stage 0, line 7
      SLOAD.H $6,$1,#0 ]                             ; stage 0, line 7
    [ SLOAD.H $7,$7,#8                               ; stage 0, line 7
      SMOVE $10,#0 ]                                 ; line 6
    [ SADD $3,$1,#2                                  ; stage 0, line 7
      SSUB $8,$6,$0 ]                                ; stage 0, line 8
    [ SMUL $6,$6,$7                                  ; stage 0, line 7
      SABS $7,$8 ]                                   ; stage 0, line 8
    [ SADD $2,$5,#1                                  ; stage 0, line 6
      SADD $1,$7,$10 ]                               ; stage 0, line 8
    [ SADD $5,$4,#-1                                 ; stage 0
      SSTORE $6,$9,#0 ]                              ; stage 0, line 7
    SMOVE $4,$9
L6_kernel:
    [ SADD $4,$4,#4                                  ; stage 1, line 7
      SAND $6,$2,#3 ]                                ; stage 0, line 7
    [ SLOAD.H $6,$3,#0                               ; stage 0, line 7
      SSL $7,$6,#1 ]                                 ; stage 0, line 7
    [ SLOAD.H $7,$7,#8                               ; stage 0, line 7
      SADD $3,$3,#2 ]                                ; stage 0, line 7
    [ SSUB $8,$6,$0                                  ; stage 0, line 8
      SADD $2,$2,#1 ]                                ; stage 0, line 6
    [ SMUL $6,$6,$7                                  ; stage 0, line 7
      SABS $7,$8 ]                                   ; stage 0, line 8
    [ SADD $1,$7,$1                                  ; stage 0, line 8
      SADD $5,$5,#-1 ]                               ; stage 0
    [ SSTORE $6,$4,#0                                ; stage 0, line 7
      CB L6_kernel,$5 ]                              ; stage 0
L6_epilog:
L6_done:
    [ SMOVE $0,$1
      HALT ]
L6_few:
    [ SMOVE $11,$0
      SMOVE $12,#0 ]                                 ; line 6
    [ SMOVE $13,#0                                   ; line 6
      CB.LE L6_short_end,$0 ]
L6_short:
    [ SLOAD.H $21,$1,#0                              ; line 7
      SAND $22,$13,#3 ]                              ; line 7
    [ SSL $23,$22,#1                                 ; line 7
      SADD $11,$11,#-1 ]
    [ SLOAD.H $24,$23,#8                             ; line 7
      SSUB $26,$21,$0 ]                              ; line 8
    [ SABS $27,$26                                   ; line 8
      SADD $13,$13,#1 ]                              ; line 6
    [ SMUL $25,$21,$24                               ; line 7
      SADD $12,$27,$12 ]                             ; line 8
    SADD $1,$1,#2                                    ; line 7
    [ SSTORE $25,$2,#0                               ; line 7
      SADD $2,$2,#4 ]                                ; line 7
    CB L6_short,$11
L6_short_end:
    [ SMOVE $1,$12
      JUMP L6_done ]
