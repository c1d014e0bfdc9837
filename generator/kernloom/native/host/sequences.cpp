#include <kernloom/host/sequences.h>

namespace kernloom::host {
namespace {

constexpr int scan_threads = 256;
constexpr i64 cached_table_bytes = 24 << 20;

// With two items after each row of them, which spread the banks.
i64 network_bytes(i64 threads, int item_bytes) { return 16 + items_held * (threads + 2) * item_bytes; }

}  // namespace

ScanGeometry scan_geometry(const Device& device, i64 rows, i64 chunks, int unroll, bool down_columns, i64 across, Chaining chaining) {
  const i64 capacity = i64(device.multiprocessors) * 512;
  const int spacing = down_columns ? power_of_two_from(across, rows >= capacity / 4 ? 32 : rows >= 11 * device.multiprocessors ? 16 : 8) : 1;
  const i64 useful = ceil_div<i64>(chunks, unroll);
  // Down columns, the members of a team only add work once the rows fill the device.
  const i64 members = down_columns ? smaller(useful, capacity / 2 / larger<i64>(rows, 1) + 1) : useful;
  const int size = power_of_two_from(larger<i64>(members, chaining == Chaining::always ? 64 / spacing : 1), scan_threads / spacing);
  const int threads = size * spacing <= 32 ? scan_threads / 2 : size * spacing;
  const i64 tiles = ceil_div<i64>(useful, size), row_blocks = ceil_div<i64>(rows, threads / size);
  // Down columns, chained blocks reach about two thirds of the memory's speed.
  const bool are_few = 3 * row_blocks < (down_columns ? 2 : 3) * device.multiprocessors;
  const bool is_chained = chaining == Chaining::if_rows_are_few ? size * spacing > 32 && tiles > 2 && are_few : chaining == Chaining::always;
  int nodes = 0;
  for (i64 level = is_chained ? tiles : 0; level; level /= size) nodes += int(level);
  // A chained block spends long waiting, so it first asks L2 for a tile of the next wave.
  const int ahead = is_chained && !down_columns ? int(ceil_div<i64>(2 * device.multiprocessors, larger<i64>(row_blocks, 1))) : 0;
  return {{rows, chunks, tiles, size, spacing, ahead, nodes, nullptr}, threads, row_blocks * (is_chained ? tiles : 1), is_chained};
}

u64* scan_board(Call& call, const ScanGeometry& geometry, int words) {
  if (!geometry.is_chained) return nullptr;
  return static_cast<u64*>(call.scratch_bytes(8 + count_of({geometry.teams.nodes, geometry.teams.rows, words, 8}), true));
}

SortGeometry bitonic_geometry(Call&, const SortRequest& request) {
  const int size = power_of_two_from(ceil_div<i64>(request.length, items_held), request.max_threads);
  const i64 threads = size <= 32 ? 128 : size, blocks = request.kept ? ceil_div(request.rows, threads / size) : 0;
  return {{request.rows, request.length, request.kept, 1, size, 0, 0, 0, {}, nullptr}, threads, network_bytes(threads, request.item_bytes), 1, blocks, 0};
}

SortGeometry selection_geometry(Call& call, const SortRequest& request) {
  const auto& [all_rows, length, kept, item_bytes, digits, max_threads] = request;
  const i64 rows = kept ? all_rows : 0;
  const int slots = power_of_two_from(larger<i64>(kept, items_held), 1 << 30), room = larger(2 * slots, 512), held = selected_bytes / item_bytes;
  const int threads = power_of_two_from(larger(2 * room / held, length < 8192 ? 128 : 256), max_threads);
  const i64 sharing = i64(call.device().multiprocessors) * 1024 / threads / larger<i64>(rows, 1);
  // The second launch has one block for a row, which must not get more to read than a part does.
  i64 parts = larger<i64>(smaller(sharing, length / (2 * held * threads)), 1);
  while (parts * parts * slots > 4 * length && parts > 1) --parts;
  KL_WITNESS(splits_sum(parts));
  void* items = parts > 1 ? call.scratch_bytes(count_of({rows, parts, slots, item_bytes})) : nullptr;
  const i64 shared_bytes = 16 + 4 * selection_bins + (held * threads + room) * item_bytes;
  return {{rows, length, kept, parts, threads, 0, slots, room, {items}, nullptr}, threads, shared_bytes, parts > 1 ? 2 : 1, rows * parts, rows};
}

SortGeometry radix_geometry(Call& call, const SortRequest& request) {
  const auto& [all_rows, length, kept, item_bytes, digits, threads] = request;
  const i64 rows = kept ? all_rows : 0, tiles = ceil_div<i64>(length, radix_tile_bytes / item_bytes), blocks = count_of({rows, tiles});
  SortShape shape{rows, length, kept, tiles, threads, 0, 0, 0, {}, nullptr};
  for (int buffer = 0; buffer < smaller(2, digits - 1); ++buffer) shape.items[buffer] = call.scratch_bytes(count_of({rows, length, item_bytes}));
  // A ticket counter and a byte for each digit, a word for each tile and value of a digit, and half a word for each row and value.
  const i64 words = digits + 1 + count_of({blocks, radix_digits}) + count_of({rows, digits, radix_digits / 2});
  shape.board = static_cast<u64*>(call.scratch_bytes(blocks ? 8 * words : 0, true));
  return {shape, threads, (threads / 32 + 2) * 4 * radix_digits + radix_tile_bytes, 1 + digits, blocks, blocks};
}

RangeTeams range_teams(const Device& device, const RangeRequest& request) {
  const auto& [units, neighbours, usual, terms, table_rows, threads] = request;
  // Few units are spread over more blocks, so that long ranges find more threads.
  int spacing = power_of_two_from(neighbours, units >= 64 * device.multiprocessors ? 32 : 8), strips = 1;
  // A table whose rows are gathered several times each is taken a strip of columns at a time, which L2 can keep.
  if (const int strip = 16; terms / 2 >= table_rows && neighbours > strip && neighbours % strip == 0 && table_rows * 16 * neighbours > cached_table_bytes) {
    spacing = strip, strips = int(neighbours / strip);
  }
  const int size = power_of_two_from(usual / 8, 32 / spacing), at_once = threads / (size * spacing);
  const i64 share = ceil_div<i64>(units, i64(spacing) * 8 * device.multiprocessors);
  const int groups = int(integer::clamp<i64>(share, 1, smaller(16 * at_once, most_range_groups)));
  // A range is long if the block's other warps would soon be left waiting for it.
  const i64 long_range = larger<i64>(64 * size, smaller<i64>(usual, 1 << 30) * (groups / at_once));
  return {units, size, spacing, groups, strips, long_range};
}

}  // namespace kernloom::host
