.format 1
.target hexagon
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x
.array y
.table WEIGHT: i16[4] at 8
    .data 3, -5, 7, 11
.argument r0 = n
.argument r1 = &x
.argument r2 = &y
.result r0

    p0 = !cmp.gt(r0,#1)
    if (p0) jump L6_few
L6_prolog:
    { r3 = add(r0,#-1)
      r4 = #0                                        // line 6
      r8 = ##WEIGHT }
    { loop0(L6_kernel,r3)
      r6 = and(r4,#3)                                // stage 0, line 7
      r3 = r2 }
    { r7 = memh(r8+r6<<#1)                           // stage 0, line 7
      r2 = r1
      r5 = add(r4,#1)                                // stage 0, line 6
      r1 = r0 }
    { r6 = memh(r2++#2)                              // stage 0, line 7
      r0 = ##WEIGHT
      r4 = #0 }                                      // line 6
L6_kernel:
    { r8 = mpyi(r6,r7)                               // stage 1, line 7
      r7 = sub(r6,r1)                                // stage 1, line 8
      r6 = and(r5,#3) }                              // stage 0, line 7
    { r9 = abs(r7)                                   // stage 1, line 8
      r6 = memh(r2++#2)                              // stage 0, line 7
      r7 = memh(r0+r6<<#1) }                         // stage 0, line 7
    { memw(r3++#4) = r8                              // stage 1, line 7
      r4 = add(r4,r9)                                // stage 1, line 8
      r5 = add(r5,#1) }:endloop0                     // stage 0, line 6
L6_epilog:
    { r8 = mpyi(r6,r7)                               // stage 1, line 7
      r7 = sub(r6,r1) }                              // stage 1, line 8
    r9 = abs(r7)                                     // stage 1, line 8
    { memw(r3++#4) = r8                              // stage 1, line 7
      r4 = add(r4,r9) }                              // stage 1, line 8
L6_done:
    { r0 = r4
      jumpr r31 }
L6_few:
    { loop0(L6_short,r0)
      r10 = #0                                       // line 6
      p1 = !cmp.gt(r0,#0) }
    { r14 = ##WEIGHT
      r11 = #0                                       // line 6
      if (p1) jump L6_short_end }
L6_short:
    { r28 = memh(r1++#2)                             // line 7
      r12 = and(r11,#3)                              // line 7
      r11 = add(r11,#1) }                            // line 6
    r12 = memh(r14+r12<<#1)                          // line 7
    nop
    { r12 = mpyi(r28,r12)                            // line 7
      r28 = sub(r28,r0) }                            // line 8
    nop
    { memw(r2++#4) = r12                             // line 7
      r12 = abs(r28) }                               // line 8
    { r10 = add(r10,r12) }:endloop0                  // line 8
L6_short_end:
    { r4 = r10
      jump L6_done }
