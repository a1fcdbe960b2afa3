.format 1
.target "encoded.toml" 54ce4953020b796e
.kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32
.array x
.array y
.table WEIGHT: i16[4] at 8
    .data 3, -5, 7, 11
.argument r0 = n
.argument r1 = &x
.argument r2 = &y
.result r0

    { r29 = add(r29,#-16)
      r28 = asr(r0,#2)                               // line 6
      r6 = add(r1,#6)                                // line 7
      r7 = add(r2,#8) }                              // line 7
    p0 = !cmp.gt(r28,#1)
    if (p0) jump L6_few
L6_prolog:
    { r3 = add(r28,#-1)
      r4 = #0                                        // line 6
      memw(r29+#0) = r2                              // spill
      r2 = memh(r6+#-6) }                            // stage 0, line 7
    { loop0(L6_kernel,r3)
      r9 = asl(r4,#2)                                // stage 0, line 6
      r3 = memh(r6+#-4) }                            // stage 0, line 7
    { r12 = add(r9,#1)                               // stage 0, line 6
      r13 = add(r9,#2)                               // stage 0, line 6
      r11 = add(r9,#3)                               // stage 0, line 6
      r9 = memh(r6+#-2) }                            // stage 0, line 7
    { r14 = and(r13,#3)                              // stage 0, line 7
      r13 = sub(r2,r0)                               // stage 0, line 8
      r5 = r11
      r11 = and(r12,#3) }                            // stage 0, line 7
    { r12 = and(r5,#3)                               // stage 0, line 7
      r15 = sub(r3,r0)                               // stage 0, line 8
      r5 = ##WEIGHT }
    { r8 = r14
      r14 = abs(r13)                                 // stage 0, line 8
      r13 = memh(r5+r11<<#1)                         // stage 0, line 7
      r10 = #0 }                                     // line 6
    { r11 = memh(r5+r8<<#1)                          // stage 0, line 7
      r14 = add(r10,r14)                             // stage 0, line 8
      r15 = abs(r15)                                 // stage 0, line 8
      r10 = memh(r6++#8) }                           // stage 0, line 7
    { r2 = +mpyi(r2,#3)                              // stage 0, line 7
      r3 = mpyi(r3,r13)                              // stage 0, line 7
      r13 = add(r14,r15)                             // stage 0, line 8
      r14 = sub(r9,r0) }                             // stage 0, line 8
    { r12 = memh(r5+r12<<#1)                         // stage 0, line 7
      r8 = r0
      r0 = mpyi(r9,r11)                              // stage 0, line 7
      memw(r29+#4) = r1 }                            // spill
    { r1 = abs(r14)                                  // stage 0, line 8
      r9 = sub(r10,r8)                               // stage 0, line 8
      memd(r7+#-8) = r3:2                            // stage 0, line 7
      r15 = r10 }
    { r2 = abs(r9)                                   // stage 0, line 8
      r10 = add(r13,r1)                              // stage 0, line 8
      r1 = mpyi(r15,r12)                             // stage 0, line 7
      r11 = r8 }
    { r10 = add(r10,r2)                              // stage 0, line 8
      r8 = add(r4,#1)                                // stage 0, line 6
      r4 = r11 }
L6_kernel:
    { r9 = asl(r8,#2)                                // stage 0, line 6
      r2 = memh(r6+#-6)                              // stage 0, line 7
      r3 = memh(r6+#-4) }                            // stage 0, line 7
    { r12 = add(r9,#1)                               // stage 0, line 6
      r13 = add(r9,#2)                               // stage 0, line 6
      r11 = add(r9,#3)                               // stage 0, line 6
      r9 = memh(r6+#-2) }                            // stage 0, line 7
    { r13 = sub(r2,r4)                               // stage 0, line 8
      r11 = and(r12,#3)                              // stage 0, line 7
      r14 = and(r13,#3)                              // stage 0, line 7
      r12 = and(r11,#3) }                            // stage 0, line 7
    { r14 = abs(r13)                                 // stage 0, line 8
      r13 = memh(r5+r11<<#1)                         // stage 0, line 7
      r15 = sub(r3,r4)                               // stage 0, line 8
      r11 = memh(r5+r14<<#1) }                       // stage 0, line 7
    { r14 = add(r10,r14)                             // stage 0, line 8
      r15 = abs(r15)                                 // stage 0, line 8
      r10 = memh(r6++#8)                             // stage 0, line 7
      r12 = memh(r5+r12<<#1) }                       // stage 0, line 7
    { r2 = +mpyi(r2,#3)                              // stage 0, line 7
      r3 = mpyi(r3,r13)                              // stage 0, line 7
      r13 = add(r14,r15)                             // stage 0, line 8
      r14 = sub(r9,r4) }                             // stage 0, line 8
    { memd(r7++#16) = r1:0                           // stage 1, line 7
      r0 = mpyi(r9,r11)                              // stage 0, line 7
      r1 = abs(r14)                                  // stage 0, line 8
      r9 = sub(r10,r4) }                             // stage 0, line 8
    { memd(r7+#-8) = r3:2                            // stage 0, line 7
      r10 = add(r13,r1)                              // stage 0, line 8
      r1 = mpyi(r10,r12)                             // stage 0, line 7
      r2 = abs(r9) }                                 // stage 0, line 8
    { r10 = add(r10,r2)                              // stage 0, line 8
      r8 = add(r8,#1) }:endloop0                     // stage 0, line 6
L6_epilog:
    memd(r7++#16) = r1:0                             // stage 1, line 7
L6_done:
    { r9 = asl(r28,#2)                               // line 6
      r12 = and(r4,#3)                               // line 6
      r13 = memw(r29+#4)                             // reload
      r14 = memw(r29+#0) }                           // reload
    { loop0(L6_2_loop,r12)
      r0 = #0                                        // line 6
      p2 = !cmp.gt(r12,#0) }
    { r11 = addasl(r13,r28,#3)                       // line 7
      r15 = addasl(r14,r28,#4) }                     // line 7
    if (p2) jump L6_2_loop_end
L6_2_loop:
    { r14 = add(r9,r0)                               // line 6
      r28 = memh(r11++#2)                            // line 7
      r0 = add(r0,#1) }                              // line 6
    r12 = and(r14,#3)                                // line 7
    { r1 = memh(r5+r12<<#1)                          // line 7
      r3 = sub(r28,r4) }                             // line 8
    r12 = abs(r3)                                    // line 8
    { r14 = mpyi(r28,r1)                             // line 7
      r10 = add(r10,r12) }                           // line 8
    nop
    { memw(r15++#4) = r14 }:endloop0                 // line 7
L6_2_loop_end:
    { r0 = r10
      r29 = add(r29,#16)
      jumpr r31 }
L6_few:
    { loop0(L6_short,r28)
      memw(r29+#8) = r16                             // spill
      p1 = !cmp.gt(r28,#0) }
    { r5 = ##WEIGHT
      r3 = #0                                        // line 6
      r8 = #0 }                                      // line 6
    if (p1) jump L6_short_end
L6_short:
    { r11 = asl(r8,#2)                               // line 6
      r9 = memh(r6+#-6)                              // line 7
      r16 = memh(r6+#-4)                             // line 7
      r8 = add(r8,#1) }                              // line 6
    { r12 = add(r11,#1)                              // line 6
      r13 = add(r11,#2)                              // line 6
      r11 = add(r11,#3)                              // line 6
      r4 = memh(r6+#-2) }                            // line 7
    { r10 = sub(r9,r0)                               // line 8
      r12 = and(r12,#3)                              // line 7
      r13 = and(r13,#3)                              // line 7
      r11 = and(r11,#3) }                            // line 7
    { r10 = abs(r10)                                 // line 8
      r12 = memh(r5+r12<<#1)                         // line 7
      r14 = sub(r16,r0)                              // line 8
      r13 = memh(r5+r13<<#1) }                       // line 7
    { r15 = memh(r6++#8)                             // line 7
      r11 = memh(r5+r11<<#1)                         // line 7
      r3 = add(r3,r10)                               // line 8
      r14 = abs(r14) }                               // line 8
    { r10 = sub(r4,r0)                               // line 8
      r9 = +mpyi(r9,#3)                              // line 7
      r12 = mpyi(r16,r12)                            // line 7
      r3 = add(r3,r14) }                             // line 8
    { r14 = mpyi(r4,r13)                             // line 7
      r10 = abs(r10)                                 // line 8
      r16 = sub(r15,r0) }                            // line 8
    { r15 = mpyi(r15,r11)                            // line 7
      r3 = add(r3,r10)                               // line 8
      r4 = abs(r16)                                  // line 8
      r10 = r9 }
    { r11 = r12
      r3 = add(r3,r4) }                              // line 8
    { memd(r7+#-8) = r11:10                          // line 7
      memd(r7++#16) = r15:14 }:endloop0              // line 7
L6_short_end:
    { memw(r29+#0) = r2                              // spill
      memw(r29+#4) = r1                              // spill
      r4 = r0
      r10 = r3 }
    { r16 = memw(r29+#8)                             // reload
      jump L6_done }
