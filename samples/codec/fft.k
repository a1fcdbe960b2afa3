# A 64-point radix-2 FFT on Q15 data, by decimation in time. Each stage halves, so the result is the DFT / 64.
const BITS = 6
const N = 64

# cos(2 pi k / 64) in Q15, for three quarters of a turn: the entry 16 places on is minus the sine.
const COSINE: i16[48] = [
  32767, 32610, 32138, 31357, 30274, 28899, 27246, 25330, 23170, 20788, 18205, 15447,
  12540, 9512, 6393, 3212, 0, -3212, -6393, -9512, -12540, -15447, -18205, -20788,
  -23170, -25330, -27246, -28899, -30274, -31357, -32138, -32610, -32767, -32610, -32138, -31357,
  -30274, -28899, -27246, -25330, -23170, -20788, -18205, -15447, -12540, -9512, -6393, -3212,
]

kernel fft(x_re: i16[N], x_im: i16[N], out re: i16[N], out im: i16[N]) {
  for i in 0..N {
    let j = bitrev(i) >>> (32 - BITS)
    re[i] = x_re[j]
    im[i] = x_im[j]
  }
  for stage in 0..BITS {
    let half = 1 << stage
    for butterfly in 0..N / 2 {
      let k = butterfly & (half - 1)
      let top = 2 * butterfly - k
      let bottom = top + half
      let angle = k << (BITS - 1 - stage)
      let w_re = COSINE[angle]
      let w_im = COSINE[angle + N / 4]
      let t_re = (re[bottom] * w_re - im[bottom] * w_im + 0x4000) >> 15
      let t_im = (re[bottom] * w_im + im[bottom] * w_re + 0x4000) >> 15
      let a_re = re[top]
      let a_im = im[top]
      re[top] = (a_re + t_re) >> 1
      im[top] = (a_im + t_im) >> 1
      re[bottom] = (a_re - t_re) >> 1
      im[bottom] = (a_im - t_im) >> 1
    }
  }
}
