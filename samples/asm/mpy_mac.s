; A chain of one-cycle mpy and mac whose first product, in d3, is needed again four cycles later.
; Until then the next iteration cannot write d3, so RecMII is 4. With a copy of d3 for the late
; reader, the five memory accesses set the pace: 3 cycles.
;
;   kc pipeline samples/asm/mpy_mac.s --no-expand --scheduler sms

.format 1
.target sc140
.kernel mpy_mac(n: i32, gain: i32, x: i16[n], w: i16[n], bias: i16[n], out y: i16[n], out z: i32[n])
.argument d0 = n
.argument d6 = gain
.argument r0 = &x
.argument r1 = &w
.argument r2 = &bias
.argument r3 = &y
.argument r4 = &z
.independent r0, r1, r2, r3, r4

    doen0 d0
    skipls done
    loopstart0
    move.w (r0)+,d0
    move.w (r1)+,d1
    move.w (r2)+,d2
    mpy d0,d1,d3
    mpy d3,d6,d4
    mac d2,d6,d4
    rnd d4,d5
    move.w d5,(r3)+
    mpy d5,d3,d8
    move.l d8,(r4)+
    loopend0
done:
    stop
