#include <kernloom/host/cost_model.h>
#include <math.h>
#include <string.h>

namespace kernloom::host {
namespace {

// Rates on an H100, in microseconds. docs/performance.md says how they were fitted.
constexpr f64 mma_overhead_columns = 3.5;
constexpr f64 per_product_byte = 1.049e-7;           // for each row, column and byte of K
constexpr f64 per_product_byte_when_busy = 0.434e-7;  // more, as the clock falls under full load
constexpr f64 one_warpgroup_change = -0.242;
constexpr f64 off_lines_penalty = 2.42;
constexpr f64 per_byte_into_a_block = 0.699e-5;
constexpr f64 per_byte_from_busy_l2 = 0.714e-5;
constexpr f64 cluster_penalty = 0.021;
constexpr f64 per_result_byte = 4.824e-5;
constexpr f64 narrow_store_penalty = 0.2;
constexpr f64 one_warpgroup_store_penalty = 0.08;
constexpr f64 per_byte_from_memory = 3.403e-7;
constexpr f64 write_weight = 1.86;
constexpr f64 exposed_share_of_hidden_epilogue = 0.438;
constexpr f64 split_start = 0.338, per_split_element = 1.338e-4, per_split_part = 0.393;
constexpr f64 split_fetch_penalty = 1.436;  // parts read different lines, so L2 merges fewer requests
constexpr f64 second_reader_penalty = 0.063;
constexpr f64 per_epilogue_operation = 0.35e-5;
// Over a long run, blocks that share operands can drift too far apart for L2. Narrow tiles then lose up to half their speed.
constexpr f64 narrow_tile_lines_per_element = 0.0135, drift_penalty = 0.2, drift_microseconds = 1000;

// A maximum with a soft corner: units that are nearly as busy as the busiest still get in its way.
f64 bottleneck(f64 a, f64 b, f64 c = 0) { return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c)); }

Estimate work_out(const Device& device, const Product& product, const Tiling& tiling) {
  const int cluster = tiling.cluster_rows * tiling.cluster_columns;
  const i64 down = larger<i64>(ceil_div<i64>(product.rows, tiling.rows * tiling.cluster_rows), 1) + smaller(product.groups - 1, product.rows) / 2;
  const i64 across = larger<i64>(ceil_div<i64>(product.columns, tiling.columns * tiling.cluster_columns), 1);
  const i64 tiles = larger<i64>(product.batches, 1) * down * across, steps = larger<i64>(ceil_div<i64>(product.depth, tiling.depth), 1);
  const f64 width = tiling.columns * tiling.stacked, step_bytes = tiling.depth * tiling.operand_bytes;
  const f64 rows = product.groups > 1 ? tiling.rows : f64(product.rows) / (down * tiling.cluster_rows);  // that a tile loads, on average
  const f64 columns = f64(product.columns) * tiling.stacked / (across * tiling.cluster_columns);
  const f64 matrices = smaller(larger<i64>(product.groups - 1, 1), product.rows);
  const f64 read = (product.rows + matrices * product.columns * tiling.stacked) * product.depth * tiling.operand_bytes *
                   (1 + second_reader_penalty * ((product.rows < product.columns ? down : across) > 1));
  const f64 memory = product.batches * (read + write_weight * product.rows * product.columns * tiling.result_bytes) * per_byte_from_memory;
  const f64 elements = tiling.rows * tiling.columns, arithmetic = elements * tiling.epilogue_operations * per_epilogue_operation;
  const f64 stores = elements * tiling.result_bytes * per_result_byte *
                     (1 + narrow_store_penalty * (tiling.columns % 32 != 0) + one_warpgroup_store_penalty * (tiling.rows == 64));
  const f64 hidden = tiling.pingpong ? stores + arithmetic : tiling.defers ? stores : 0;
  const f64 saved = hidden * (1 - exposed_share_of_hidden_epilogue) + tiling.pingpong * arithmetic * exposed_share_of_hidden_epilogue;

  Estimate best{};
  for (int splits = tiling.least_splits; splits <= tiling.most_splits; ++splits) {
    const i64 slots = larger(device.clusters[cluster * splits], 1), waves = ceil_div(tiles, slots);
    if (splits > tiling.least_splits && (waves > (splits == 2 ? 2 : 1) || steps < 2 * splits)) break;
    const f64 busy = f64(tiles) * cluster * splits / waves / device.multiprocessors;
    const f64 multiply = tiling.rows * (width + mma_overhead_columns) * step_bytes * (per_product_byte + per_product_byte_when_busy * busy) *
                         (1 + one_warpgroup_change * (tiling.rows == 64));
    const f64 fetched = (rows / tiling.cluster_columns + columns / tiling.cluster_rows) * step_bytes * (1 + off_lines_penalty * product.off_lines);
    const f64 step = bottleneck(multiply, (rows + columns) * step_bytes * per_byte_into_a_block, fetched * (1 + split_fetch_penalty * (splits > 1)) * per_byte_from_busy_l2 * busy) +
                     cluster_penalty * (cluster > 1) * multiply;
    const f64 loops = f64(waves) * ceil_div<i64>(steps, splits) * step;
    const f64 meeting = splits > 1 ? split_start + per_split_element * tiling.rows * width + per_split_part * splits : 0;
    const f64 time = sqrt(bottleneck(loops * loops, memory * memory)) + waves * (stores + arithmetic + meeting) - (waves - 1) * saved;
    // No more blocks than the waves need: the idle multiprocessors' power goes to the others.
    const i64 clusters = splits > 1 ? tiles : product.groups > 1 ? slots : ceil_div(tiles, waves);
    if (best.blocks == 0 || time < best.microseconds) best = {time, clusters * cluster * splits, splits, keep_in_l2, keep_in_l2};
  }
  if (down > 1 && across > 1) {
    const f64 narrowness = (1.0 / tiling.rows + 1 / width) / narrow_tile_lines_per_element - 1;
    best.microseconds *= 1 + drift_penalty * smaller(larger(narrowness, 0.0), 0.5) * best.microseconds / (best.microseconds + drift_microseconds);
  }
  // The larger operand, if it is read just once, should not push out what is read again.
  if (across == 1 && product.rows > product.columns && tiling.transposed) best.a_policy = evict_first;
  if (down == 1 && product.rows < product.columns) best.b_policy = evict_first;
  return best;
}

}  // namespace

bool Product::fits_32_bits() const {
  const f64 tiles = f64(batches) * f64(rows / 16 + groups) * f64(columns / 8 + 1);
  return larger(larger(rows, columns), depth) < (i64(1) << 31) - (1 << 16) && tiles < 0x1p31;
}

Estimate estimate(const Device& device, const Product& product, const Tiling& tiling) {
  struct Answer {
    const Device* device;
    const Tiling* tiling;
    Product product;
    Estimate estimate;
  };
  static thread_local Answer recent[1024];
  const u64 sizes = (u64(product.rows) * 31 + product.columns) * 31 + product.depth + product.batches;
  Answer& answer = recent[((sizes * 0x9e3779b97f4a7c15 >> 40) + uintptr_t(&tiling) / 32) % 1024];
  if (answer.device != &device || answer.tiling != &tiling || memcmp(&answer.product, &product, sizeof product)) {
    answer = {&device, &tiling, product, work_out(device, product, tiling)};
  }
  return answer.estimate;
}

}  // namespace kernloom::host
