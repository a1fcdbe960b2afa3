; One update step of the lattice recursion in the half-rate GSM codec: samples/dsp/gsm_aflat.k,
; written by hand. The sum stays in d5 from its first product to its store, so RecMII is 5.
;
;   kc pipeline samples/asm/gsm_half_rate.s --no-expand --scheduler sms

.format 1
.target sc140
.kernel gsm_aflat(n: i32, rc: i32, rc2: i32, v: i16[2 * n], p: i16[n], out q: i16[n])
.argument d0 = n
.argument d1 = rc
.argument d2 = rc2
.argument r0 = &v
.argument r2 = &p
.argument r3 = &q
.independent r0, r1, r2, r3

    [ doen0 d0
      add d0,d0,d0 ]
    move.l d0,r1
    skipls done
    [ adda r0,r1,r0                 ; &v[n], to walk up
      adda r0,r1,r1 ]               ; and down
    loopstart0
    move.w (r0)+,d0
    move.w (r1)-,d3
    move.w (r2)+,d4
    mpy d0,d1,d5
    mac d3,d1,d5
    mac d4,d2,d5
    mac -#-32768,d4,d5
    rnd d5,d5
    move.w d5,(r3)+
    loopend0
done:
    stop
