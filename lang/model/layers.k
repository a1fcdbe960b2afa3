# The layers of int8 neural networks. Results equal those of TensorFlow Lite Micro, bit for bit.
#
# An activation is a stretch of a flat array, channels last. `x_row` and `x_column` are the distances in `x` from one
# row, or column, to the next, and likewise for `y`. Sizes and distances are constants at every call, so each
# call is compiled to loops of its own shape, and a loop of one iteration disappears.

# Multiply by factor / 2^(32 + shift). The product is rounded first, and then the shift, with halves away from zero.
fn rescale(x: i32, factor: i32, shift: i32) -> i32 {
  let product = qmul31(x << max(-1 - shift, 0), factor)
  let halves = (product + (product >> 31)) >> max(shift, 0)
  return shift < 0 ? product : (halves >> 1) + (halves & 1)
}

# Rescale a sum, add the output's zero point, and clamp it to the activation's range.
# `small` promises that the shift is positive, which allows a shorter way.
fn requantise(sum: i32, factor: i32, shift: i32, small: i32, zero: i32, low: i32, high: i32) -> i32 {
  var result = 0
  if small {
    let product = qmul31(sum, factor)
    # How a negative half is rounded does not matter where negative results are clamped away.
    let nudged = product + ((product >> 31) & (low < zero ? -1 : 0))
    result = ((nudged >> shift) + (2 * zero + 1)) >> 1
  } else {
    result = rescale(sum, factor, shift) + zero
  }
  return clamp(result, low, high)
}

# Layers with weights. The input's zero point is already in the bias, and the input is already padded with it.

# A window is `lines` by `taps` runs of `run` neighbouring elements. Without dilation, a whole line is one run.
fn convolution(rows: i32, columns: i32, channels: i32,
               lines: i32, taps: i32, run: i32, x_line: i32, x_tap: i32,
               x_row: i32, x_column: i32,
               x: i8[(rows - 1) * x_row + (columns - 1) * x_column + (lines - 1) * x_line + (taps - 1) * x_tap + run],
               y_row: i32, y_column: i32, out y: i8[(rows - 1) * y_row + (columns - 1) * y_column + channels],
               weights: i8[lines * taps * run][channels], bias: i32[channels], factor: i32[channels], shift: i8[channels],
               small: i32, zero: i32, low: i32, high: i32) {
  for r in 0..rows {
    for q in 0..columns {
      for o in 0..channels {
        var sum = bias[o]
        for i in 0..lines {
          for j in 0..taps {
            let at = r * x_row + q * x_column + i * x_line + j * x_tap
            for k in 0..run { sum += x[at + k] * weights[(i * taps + j) * run + k][o] }
          }
        }
        y[r * y_row + q * y_column + o] = requantise(sum, factor[o], shift[o], small, zero, low, high)
      }
    }
  }
}

# Each of the input's channels gives `copies` of the output's.
fn depthwise(rows: i32, columns: i32, channels: i32, copies: i32,
             lines: i32, taps: i32, x_line: i32, x_tap: i32,
             x_row: i32, x_column: i32,
             x: i8[(rows - 1) * x_row + (columns - 1) * x_column + (lines - 1) * x_line + (taps - 1) * x_tap + channels],
             y_row: i32, y_column: i32, out y: i8[(rows - 1) * y_row + (columns - 1) * y_column + channels * copies],
             weights: i8[lines * taps][channels * copies],
             bias: i32[channels * copies], factor: i32[channels * copies], shift: i8[channels * copies],
             small: i32, zero: i32, low: i32, high: i32) {
  for r in 0..rows {
    for q in 0..columns {
      for c in 0..channels {
        for m in 0..copies {
          let o = c * copies + m
          var sum = bias[o]
          for i in 0..lines {
            for j in 0..taps { sum += x[r * x_row + q * x_column + i * x_line + j * x_tap + c] * weights[i * taps + j][o] }
          }
          y[r * y_row + q * y_column + o] = requantise(sum, factor[o], shift[o], small, zero, low, high)
        }
      }
    }
  }
}

fn fully_connected(rows: i32, inputs: i32, outputs: i32, x: i8[rows * inputs], out y: i8[rows * outputs],
                   weights: i8[inputs][outputs], bias: i32[outputs], factor: i32[outputs], shift: i8[outputs],
                   small: i32, zero: i32, low: i32, high: i32) {
  for r in 0..rows {
    for o in 0..outputs {
      var sum = bias[o]
      for k in 0..inputs { sum += x[r * inputs + k] * weights[k][o] }
      y[r * outputs + o] = requantise(sum, factor[o], shift[o], small, zero, low, high)
    }
  }
}

# Pools. The input is `height` by `width`, and the first window starts `top` rows above it and `left` columns before it.

fn average_pool(rows: i32, columns: i32, channels: i32,
                lines: i32, taps: i32, down: i32, across: i32, top: i32, left: i32,
                height: i32, width: i32, x_row: i32, x: i8[(height - 1) * x_row + width * channels],
                y_row: i32, out y: i8[(rows - 1) * y_row + columns * channels], low: i32, high: i32) {
  for r in 0..rows {
    for q in 0..columns {
      let row = r * down - top
      let column = q * across - left
      let count = (min(lines, height - row) - max(-row, 0)) * (min(taps, width - column) - max(-column, 0))
      for c in 0..channels {
        var sum = 0
        for i in 0..lines {
          for j in 0..taps {
            if row + i >= 0 && row + i < height && column + j >= 0 && column + j < width {
              sum += x[(row + i) * x_row + (column + j) * channels + c]
            }
          }
        }
        y[r * y_row + q * channels + c] = clamp((sum + (sum > 0 ? count / 2 : -(count / 2))) / count, low, high)
      }
    }
  }
}

fn max_pool(rows: i32, columns: i32, channels: i32,
            lines: i32, taps: i32, down: i32, across: i32, top: i32, left: i32,
            height: i32, width: i32, x_row: i32, x: i8[(height - 1) * x_row + width * channels],
            y_row: i32, out y: i8[(rows - 1) * y_row + columns * channels], low: i32, high: i32) {
  for r in 0..rows {
    for q in 0..columns {
      for c in 0..channels {
        var most = low
        for i in 0..lines {
          for j in 0..taps {
            # A place beyond the edge is read as the nearest one within it, which is in the window too.
            let row = clamp(r * down - top + i, 0, height - 1)
            let column = clamp(q * across - left + j, 0, width - 1)
            most = max(most, x[row * x_row + column * channels + c])
          }
        }
        y[r * y_row + q * channels + c] = min(most, high)
      }
    }
  }
}

# Each channel's mean over `lines` by `taps` elements. The division is part of the factor.
fn mean(channels: i32, lines: i32, taps: i32,
        x_channel: i32, x_line: i32, x_tap: i32,
        x: i8[(channels - 1) * x_channel + (lines - 1) * x_line + (taps - 1) * x_tap + 1],
        y_channel: i32, out y: i8[(channels - 1) * y_channel + 1],
        bias: i32, factor: i32, shift: i32, small: i32, zero: i32, low: i32, high: i32) {
  for c in 0..channels {
    var sum = bias
    for i in 0..lines {
      for j in 0..taps { sum += x[c * x_channel + i * x_line + j * x_tap] }
    }
    y[c * y_channel] = requantise(sum, factor, shift, small, zero, low, high)
  }
}

# Layers that work element by element, on `rows` runs of `run` elements. A distance of 0 broadcasts an input.

fn add(rows: i32, run: i32,
       a_row: i32, a_step: i32, a: i8[(rows - 1) * a_row + (run - 1) * a_step + 1],
       b_row: i32, b_step: i32, b: i8[(rows - 1) * b_row + (run - 1) * b_step + 1],
       y_row: i32, y_step: i32, out y: i8[(rows - 1) * y_row + (run - 1) * y_step + 1],
       a_zero: i32, a_factor: i32, a_shift: i32, b_zero: i32, b_factor: i32, b_shift: i32,
       factor: i32, shift: i32, small: i32, zero: i32, low: i32, high: i32) {
  for r in 0..rows {
    for k in 0..run {
      let first = rescale((a[r * a_row + k * a_step] - a_zero) << 20, a_factor, a_shift)
      let second = rescale((b[r * b_row + k * b_step] - b_zero) << 20, b_factor, b_shift)
      y[r * y_row + k * y_step] = requantise(first + second, factor, shift, small, zero, low, high)
    }
  }
}

fn multiply(rows: i32, run: i32,
            a_row: i32, a_step: i32, a: i8[(rows - 1) * a_row + (run - 1) * a_step + 1],
            b_row: i32, b_step: i32, b: i8[(rows - 1) * b_row + (run - 1) * b_step + 1],
            y_row: i32, y_step: i32, out y: i8[(rows - 1) * y_row + (run - 1) * y_step + 1],
            a_zero: i32, b_zero: i32, factor: i32, shift: i32, small: i32, zero: i32, low: i32, high: i32) {
  for r in 0..rows {
    for k in 0..run {
      let product = (a[r * a_row + k * a_step] - a_zero) * (b[r * b_row + k * b_step] - b_zero)
      y[r * y_row + k * y_step] = requantise(product, factor, shift, small, zero, low, high)
    }
  }
}

fn quantise(rows: i32, run: i32,
            x_row: i32, x_step: i32, x: i8[(rows - 1) * x_row + (run - 1) * x_step + 1],
            y_row: i32, y_step: i32, out y: i8[(rows - 1) * y_row + (run - 1) * y_step + 1],
            x_zero: i32, factor: i32, shift: i32, small: i32, zero: i32, low: i32, high: i32) {
  for r in 0..rows {
    for k in 0..run {
      y[r * y_row + k * y_step] = requantise(x[r * x_row + k * x_step] - x_zero, factor, shift, small, zero, low, high)
    }
  }
}

fn look_up(rows: i32, run: i32,
           x_row: i32, x_step: i32, x: i8[(rows - 1) * x_row + (run - 1) * x_step + 1],
           y_row: i32, y_step: i32, out y: i8[(rows - 1) * y_row + (run - 1) * y_step + 1], table: i8[256]) {
  for r in 0..rows {
    for k in 0..run { y[r * y_row + k * y_step] = table[x[r * x_row + k * x_step] + 128] }
  }
}

fn copy(rows: i32, run: i32,
        x_row: i32, x_step: i32, x: i8[(rows - 1) * x_row + (run - 1) * x_step + 1],
        y_row: i32, y_step: i32, out y: i8[(rows - 1) * y_row + (run - 1) * y_step + 1], low: i32, high: i32) {
  for r in 0..rows {
    for k in 0..run { y[r * y_row + k * y_step] = clamp(x[r * x_row + k * x_step], low, high) }
  }
}

fn fill(rows: i32, run: i32, y_row: i32, y_step: i32, out y: i8[(rows - 1) * y_row + (run - 1) * y_step + 1], value: i32) {
  for r in 0..rows {
    for k in 0..run { y[r * y_row + k * y_step] = value }
  }
}

# Softmax

# 1 / (1 + a), for a Q31 fraction, by Newton's method from the line 48/17 - 32/17 h. `x` has two bits before the point.
fn reciprocal(a: i32) -> i32 {
  let h = (a >> 1) + 0x40000000
  var x = 1515870810 + qmul31(h, -1010580540)
  for iteration in 0..3 { x += qmul31(x, 0x20000000 - qmul31(h, x)) << 2 }
  return sadd(x, x)
}

# `exponentials` has a Q31 fraction for each distance below the row's greatest element.
fn softmax(rows: i32, run: i32, x: i8[rows * run], out y: i8[rows * run], exponentials: i32[256]) {
  for r in 0..rows {
    var most = -128
    for k in 0..run { most = max(most, x[r * run + k]) }
    var sum = 0
    for k in 0..run { sum += ((exponentials[most - x[r * run + k]] >> 11) + 1) >> 1 }
    let headroom = clz(sum)
    let inverse = reciprocal((sum << headroom) & 0x7FFFFFFF)
    for k in 0..run {
      let share = qmul31(inverse, exponentials[most - x[r * run + k]])
      y[r * run + k] = min((((share >> min(34 - headroom, 31)) + 1) >> 1) - 128, 127)
    }
  }
}
