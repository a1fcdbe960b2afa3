# A sparse matrix in compressed sparse row form, times a dense vector.
kernel spmv_csr(
  rows: i32, columns: i32, entries: i32,
  row_start: i32[rows + 1], column: u16[entries], value: i16[entries],
  x: i16[columns], out y: i32[rows],
) {
  for r in 0..rows {
    var sum = 0
    for k in row_start[r]..row_start[r + 1] {
      sum = mac(sum, value[k], x[column[k]])
    }
    y[r] = sum
  }
}
