#include <kernloom/host/cost_model.h>
#include <kernloom/host/cost_rates.h>
#include <math.h>

namespace kernloom::host {
namespace {

// Not fitted: a multiprocessor's 128 lanes, busy for 70% of the time.
constexpr f64 per_conversion_operation = 0.64e-5, per_converted_stage = 0.1;

constexpr f64 joining_start = 1;  // not fitted: what a small launch adds, beyond what every product spends on starting

constexpr i64 least_tiles_for_stubs = 4;
constexpr f64 most_scattered_bytes = 8 << 20;  // that L2 keeps while the matrices stream through it

// The tiles in the cluster of a split sum, and what its fetches then cost.
struct Sharing {
  int abreast;
  f64 split_fetch_factor;
};

// One way to split a sum. The default stands for whichever is the fastest.
struct Split {
  int parts = 0, abreast = 0;

  bool admits(int other_parts, int other_abreast) const { return !parts || (parts == other_parts && abreast == other_abreast); }
};

// A maximum with a soft corner: units that are nearly as busy as the busiest still get in its way.
f64 bottleneck(f64 a, f64 b, f64 c = 0) { return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c)); }

// Every other group is taken to end inside a tile.
i64 tiles_along(i64 lines, i64 tile, i64 groups) { return larger<i64>(ceil_div(lines, tile), 1) + smaller(groups - 1, lines) / 2; }

f64 matrices_for(i64 lines, i64 groups) { return groups > 1 ? smaller(groups - 1, lines) : 1; }

u32 strip_for(const Product& product, const Tiling& tiling, int abreast, bool fits_one_wave) {
  // A wave that spans all the columns would only be cut raggedly.
  if (tiling.transposed && product.columns <= 3072) return 1;
  // About 16 blocks in a row land in one group of multiprocessors, whose reads of a line merge. They should form a square.
  if (fits_one_wave) return larger((tiling.rows > tiling.columns || abreast > 1 ? 2 : 4) / tiling.cluster_rows, 1);
  return larger(2048 / (tiling.rows * tiling.cluster_rows), 1);
}

Estimate work_out(const Device& device, const Product& product, const Tiling& tiling, Split split = {}) {
  const int cluster = tiling.cluster_rows * tiling.cluster_columns;
  const i64 row_groups = tiling.transposed ? 1 : product.groups, column_groups = tiling.transposed ? product.groups : 1;
  const i64 down = tiles_along(product.rows, tiling.rows * tiling.cluster_rows, row_groups);
  const i64 across = tiles_along(product.columns, tiling.columns * tiling.cluster_columns, column_groups);
  const i64 tiles = larger<i64>(product.batches, 1) * down * across, steps = larger<i64>(ceil_div<i64>(product.depth, tiling.depth), 1);
  const f64 width = tiling.columns * tiling.stacked, step_bytes = tiling.depth * tiling.operand_bytes;
  const f64 row_weight = tiling.narrow_bits ? tiling.narrow_bits / (8 * tiling.operand_bytes) : 1;
  // What a tile loads, on average.
  const f64 rows = row_weight * (row_groups > 1 ? tiling.rows : f64(product.rows) / (down * tiling.cluster_rows));
  const f64 columns = f64(product.columns) * tiling.stacked / (across * tiling.cluster_columns);
  const f64 left_lines = row_weight * product.rows * matrices_for(product.columns, column_groups) / larger<i64>(product.left_taps, 1);
  const f64 right_lines = matrices_for(product.rows, row_groups) * product.columns * tiling.stacked / larger<i64>(product.right_taps, 1);
  const f64 read = (left_lines + right_lines) * product.depth * tiling.operand_bytes *
                   (1 + second_reader_penalty * ((product.rows < product.columns ? down : across) > 1));
  const f64 memory = product.batches * (read + write_weight * product.rows * product.columns * tiling.result_bytes) * per_byte_from_memory;
  const f64 elements = tiling.rows * tiling.columns, arithmetic = elements * tiling.epilogue_operations * per_epilogue_operation;
  const f64 reads = elements * tiling.read_operations * per_epilogue_operation;
  const f64 stores = elements * tiling.result_bytes * per_result_byte * (1 + narrow_store_penalty * (tiling.columns % 32 != 0));
  const f64 hidden = tiling.pingpong ? stores + arithmetic : tiling.defers ? stores : 0;
  const f64 saved = hidden * (1 - exposed_share_of_hidden_epilogue) + tiling.pingpong * arithmetic * exposed_share_of_hidden_epilogue;

  const f64 idle_multiply = tiling.rows * (width + mma_overhead_columns) * step_bytes * per_product_byte *
                            (1 + short_tile_penalty * (tiling.rows == 64) + tall_tile_penalty * (tiling.rows == 256));
  const f64 conversions = tiling.rows * tiling.depth * tiling.conversion_operations;
  const f64 converting = conversions ? conversions * per_conversion_operation + per_converted_stage : 0;
  const f64 receive = (rows + columns) * step_bytes * per_byte_into_a_block;
  const f64 fetched = (rows / tiling.cluster_columns + columns / tiling.cluster_rows) * step_bytes * (1 + off_lines_penalty * product.off_lines);

  const Sharing sharings[] = {{1, split_fetch_of_one_tile}, {2, split_fetch_of_two_tiles}, {4, split_fetch_of_four_tiles}};
  Estimate best{};
  for (int splits = tiling.least_splits; splits <= tiling.most_splits; ++splits) {
    for (const auto [abreast, split_fetch_factor] : sharings) {
      if (abreast > 1 && (splits == 1 || abreast * splits > max_cluster || abreast > down * across)) break;
      if (!split.admits(splits, abreast)) continue;
      const i64 slots = larger(device.clusters[cluster * splits * abreast], 1) * abreast, waves = ceil_div(tiles, slots);
      if (best.blocks && (waves > (splits == 2 ? 2 : 1) || steps < 2 * splits)) continue;
      const f64 busy = f64(tiles) * cluster * splits / waves / device.multiprocessors;
      const f64 alone = idle_multiply * (1 + busy_penalty * busy);
      // One warpgroup converts while another multiplies.
      const f64 multiply = !converting ? alone : tiling.rows > 64 ? bottleneck(alone, converting) : alone + converting;
      const f64 fetch = fetched * (splits > 1 ? split_fetch_factor : 1) * per_byte_from_busy_l2 * busy;
      const f64 step = bottleneck(multiply, receive, fetch) + cluster_penalty * (cluster > 1 && !tiling.scaled) * multiply;
      const f64 loops = f64(waves) * ceil_div<i64>(steps, splits) * step;
      const f64 meeting = splits > 1 ? split_start + per_split_element * tiling.rows * width + per_split_part * splits : 0;
      const f64 time = sqrt(bottleneck(loops * loops, memory * memory)) + waves * (stores + arithmetic + reads + meeting) - (waves - 1) * saved;
      // No more blocks than the waves need: the idle multiprocessors' power goes to the others.
      const i64 clusters = splits > 1 ? ceil_div<i64>(tiles, abreast) * abreast : product.groups > 1 ? slots : ceil_div(tiles, waves);
      if (!best.blocks || time < best.microseconds) best = {time, clusters * cluster, splits, abreast, keep_in_l2, keep_in_l2};
    }
  }
  if (down > 1 && across > 1) {
    const f64 narrowness = (1.0 / tiling.rows + 1 / width) / narrow_tile_lines_per_element - 1;
    best.microseconds *= 1 + drift_penalty * smaller(larger(narrowness, 0.0), 0.5) * best.microseconds / (best.microseconds + drift_microseconds);
  }
  // The larger operand, if it is read just once, should not push out what is read again.
  if (across == 1 && product.rows > product.columns && tiling.transposed) best.a_policy = evict_first;
  if (down == 1 && product.rows < product.columns) best.b_policy = evict_first;
  const bool fits_one_wave = product.groups == 1 && down * across * cluster <= device.multiprocessors;
  best.strip = tiling.strip ? tiling.strip : strip_for(product, tiling, best.abreast, fits_one_wave);
  // Blocks that start early land wherever there is room, and then neighbours no longer share their reads.
  // Stubs put the blocks out of step. Where few tiles share a group's matrix, each would then read it from memory.
  best.deals_stubs = product.rows >= least_tiles_for_stubs * tiling.rows * product.groups;
  best.hands_over = best.splits > 1 || smaller(down, across) <= 2;
  return best;
}

}  // namespace

bool Product::fits_32_bits() const {
  const f64 tiles = f64(batches) * f64(rows / 16 + groups) * f64(columns / 8 + 1);
  return larger(larger(rows, columns), depth) <= longest_side && tiles < 0x1p31;
}

f64 microseconds_in_slices(const Device& device, const Product& slices, List<const Tiling*> tilings) {
  const Estimator estimator(device, slices);
  f64 least = HUGE_VAL;
  for (const Tiling* tiling : tilings) least = smaller(least, estimator.estimate(*tiling).microseconds);
  return least + joining_start + 4.0 * slices.batches * slices.rows * slices.columns * per_byte_from_memory;
}

i32 columns_of_a_pass(const Product& product, const Tiling& tiling, i64 target_bytes) {
  const i64 tile = tiling.columns * tiling.cluster_columns, across = ceil_div(product.columns, tile);
  const i64 fitting = larger<i64>(i64(f64(across) * smaller(most_scattered_bytes / f64(target_bytes), 1.0)), 1);
  const i64 passes = ceil_div(across, fitting);
  // Each pass reads the left operand again. An addition that misses L2 reads and writes its 4 bytes.
  const bool pays = f64(passes) * f64(product.depth) * tiling.operand_bytes < 8.0 * f64(product.columns);
  return i32(pays && passes > 1 ? ceil_div(across, passes) * tile : product.columns);
}

TileOrder tile_order(const Product& product, const Tiling& tiling, u32 strip) {
  const u32 down = ceil_div<i64>(product.rows, tiling.rows * tiling.cluster_rows);
  const u32 across = ceil_div<i64>(product.columns, tiling.columns * tiling.cluster_columns), height = smaller(strip, down);
  return {i32(product.rows), i32(product.columns), u32(product.batches) * down * across, across, down / height,
          small_divider(down * across), small_divider(height * across), small_divider(height), small_divider(down % height)};
}

Estimator::Estimator(const Device& device, const Product& product) : device_(device), product_(product) {
  static thread_local struct {
    u64 count;
    Known products[remembered];
    Answer answers[remembered];
  } recent;
  u64 hash = 0;
  for (i64 part : {product.batches, product.rows, product.columns, product.depth, product.groups, product.off_lines, product.left_taps}) {
    hash = (hash + part) * 0x9e3779b97f4a7c15;
  }
  answers_ = recent.answers, first_slot_ = hash >> 54;
  Known& known = recent.products[first_slot_ % remembered];
  const Product &a = known.product, &b = product;
  if (known.device != &device || a.batches != b.batches || a.rows != b.rows || a.columns != b.columns || a.depth != b.depth ||
      a.groups != b.groups || a.off_lines != b.off_lines || a.left_taps != b.left_taps || a.right_taps != b.right_taps) {
    known = {&device, product, ++recent.count};
  }
  number_ = known.number;
}

const Estimate& Estimator::estimate(const Tiling& tiling) const {
  Answer& answer = answers_[(first_slot_ + uintptr_t(&tiling) / 32) % remembered];
  if (answer.product_number != number_ || answer.tiling != &tiling) answer = {number_, &tiling, work_out(device_, product_, tiling)};
  KL_WITNESS(estimated(product_, tiling, answer.estimate));
  return answer.estimate;
}

}  // namespace kernloom::host
