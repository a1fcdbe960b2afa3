# A whole int8 classifier for 8x8 images: 3x3 convolution with ReLU, 2x2 max pooling, and a dense layer.
# Returns the class with the highest score.
const FILTERS = 8
const CLASSES = 10

fn convolve(image: i8[8][8], w: i8[3][3][FILTERS], bias: i16[FILTERS], out maps: i8[6][6][FILTERS]) {
  for r in 0..6 {
    for c in 0..6 {
      let acc = (
        VLOAD(bias)
        + VMM(VLOAD(image[r], c, 3), MLOAD(w[0]))
        + VMM(VLOAD(image[r + 1], c, 3), MLOAD(w[1]))
        + VMM(VLOAD(image[r + 2], c, 3), MLOAD(w[2]))
      )
      VSTORE(maps[r][c], clamp(acc >> 8, 0, 127))
    }
  }
}

fn pool(maps: i8[6][6][FILTERS], out features: i8[9 * FILTERS]) {
  for r in 0..3 {
    for c in 0..3 {
      let upper = VGTM(VLOAD(maps[2 * r][2 * c]), VLOAD(maps[2 * r][2 * c + 1]))
      let lower = VGTM(VLOAD(maps[2 * r + 1][2 * c]), VLOAD(maps[2 * r + 1][2 * c + 1]))
      VSTORE(features, (3 * r + c) * FILTERS, VGTM(upper, lower))
    }
  }
}

kernel classifier(
  image: i8[8][8], w1: i8[3][3][FILTERS], b1: i16[FILTERS], w2: i8[CLASSES][9 * FILTERS], b2: i16[CLASSES],
  scratch maps: i8[6][6][FILTERS], scratch features: i8[9 * FILTERS], out scores: i32[CLASSES],
) -> i32 {
  convolve(image, w1, b1, maps)
  pool(maps, features)
  VSTORE(scores, MMV(MLOAD(w2), VLOAD(features)) + VLOAD(b2))
  var best = 0
  for k in 1..CLASSES {
    if scores[k] > scores[best] { best = k }
  }
  return best
}
