#include <kernloom/host/patch_plan.h>
#include <string.h>

namespace kernloom::host {
namespace {

// Clocks of a multiprocessor. docs/performance.md says how they were fitted.
constexpr f64 per_gathered_cell = 0.8, per_folded_cell = 1.05, per_copied_cell = 0.6;
constexpr f64 per_turned_cell = 0.5, per_cell_of_a_round = 0.11;
constexpr f64 per_loaded_row = 0.42, per_stored_row = 0.33;  // of one channel: the sectors at its ends are only partly used
constexpr f64 per_sum = 0.087, per_result = 0.1;
constexpr f64 exposed_share_of_steps = 0.83;
constexpr f64 fill_latency = 1650, tile_latency = 1100;
constexpr f64 clocks_in_a_microsecond = 1700;

constexpr i64 most_fill_pieces = 2048;  // times 16 terms, this overflows no sum of bytes
constexpr i64 most_inner_phases = 8;
constexpr i64 far = 1 << 30;

i64 common_divisor(i64 a, i64 b) { return b ? common_divisor(b, a % b) : a; }

i64 magnitude(i64 value) { return value < -far || value > far ? far : larger(value, -value); }

// The same reads, in the form that PatchAxis promises.
PatchAxis normalised(const Slide& slide) {
  PatchAxis axis{slide};
  axis.taps = larger<i64>(axis.taps, 0);
  if (axis.phases == 0) axis.step = axis.dilation = axis.offset = 0, axis.phases = 1;  // dividing by zero gives zero
  if (axis.taps <= 1) axis.dilation = 0;
  if (axis.dilation < 0) {
    axis.last_tap = i32(axis.taps - 1);
    axis.offset = integer::add(axis.offset, integer::multiply<i64>(axis.dilation, axis.last_tap));
    axis.dilation = integer::negate(axis.dilation);
  }
  if (axis.phases > 1) {
    const i64 span = magnitude(axis.dilation) * smaller(axis.taps, far) + magnitude(axis.offset);
    // Only zero is a multiple of anything larger than every dividend.
    if (axis.phases > most_inner_phases) axis.phases = smaller(axis.phases, smaller(axis.positions, far) + span + 1);
    if (span >= far || axis.phases >= far) {
      fail(KERNLOOM_WRONG_VALUE, "a transposed convolution's stride, window or padding is over the limit of 2^30");
    }
  }
  axis.shift = integer::add(axis.shift, integer::floor_divide(axis.offset, axis.phases));
  axis.offset = integer::modulo(axis.offset, axis.phases);
  axis.tap_gap = i32(axis.phases / common_divisor(axis.phases, axis.phases > 1 ? axis.dilation : 1));
  return axis;
}

class Search {
 public:
  Search(const Device& device, const Convolution& convolution, const PatchLimits& limits)
      : device_(device), convolution_(convolution), limits_(limits), rank_(int(convolution.rank)) {}

  PatchPlan best() {
    if (larger(convolution_.channels, convolution_.columns) > longest_side) return {};
    for (int a = 0; a < rank_; ++a) {
      if (convolution_.axes[a].taps > longest_side) return {};
    }
    for (const bool folds : {false, true}) {
      if (!prepare(folds)) continue;
      // Each outer axis in turn gives up its rim, and then the last one's window is halved, until a patch fits.
      for (int a = 0; a < rank_ - 1; ++a) {
        if (axis(a).fill_taps == 1) continue;
        try_tiles(rank_ - 1, 1, 1);
        serve_taps(a, 1);
      }
      for (i64 taps = axis(rank_ - 1).fill_taps;; taps = ceil_div<i64>(taps, 2)) {
        serve_taps(rank_ - 1, taps);
        try_tiles(rank_ - 1, 1, 1);
        if (taps == 1) break;
      }
    }
    return best_;
  }

 private:
  PatchAxis& axis(int a) { return trial_.axes[a]; }

  bool prepare(bool folds) {
    trial_ = {};
    const i64 channels = limits_.is_depthwise ? smaller<i64>(convolution_.columns, limits_.columns) : larger<i64>(convolution_.channels, 0);
    i64 strides = convolution_.channel_stride == 1 ? 0 : 1;
    for (int a = 0; a < rank_; ++a) {
      axis(a) = normalised(convolution_.axes[a]);
      strides |= axis(a).input_stride * convolution_.element_bytes;
    }
    PatchAxis& last = axis(rank_ - 1);
    if (folds) {
      const i64 reach = magnitude(last.dilation) * last.taps;
      const f64 spread = f64(reach) * larger<i64>(last.input_stride, 1) + f64(channels) * convolution_.channel_stride;
      if (channels % limits_.per_cell == 0 || channels > 2 * limits_.per_cell || last.taps < 2 || last.phases > 1) return false;
      if (limits_.is_depthwise || spread >= farthest_fold || last.taps * channels >= far) return false;
      trial_.folded_taps = i32(last.taps);
      last.taps = 1;
    }
    trial_.takes_vectors = limits_.copies_cells && strides % 16 == 0 && channels % limits_.per_cell == 0 && !folds;
    trial_.takes_runs = limits_.copies_cells && !folds && has_aligned_rows();
    trial_.channel_stride = convolution_.channel_stride;
    trial_.channel_count = i32(channels);
    trial_.chunks = i32(ceil_div<i64>(channels * larger(trial_.folded_taps, 1), limits_.per_cell));
    for (int a = 0; a < rank_; ++a) serve_taps(a, axis(a).taps);
    return true;
  }

  bool has_aligned_rows() {
    const PatchAxis& last = axis(rank_ - 1);
    i64 offsets = convolution_.channel_stride | last.input_extent;
    for (int a = 0; a < rank_ - 1; ++a) offsets |= axis(a).input_stride;
    return convolution_.element_bytes == 2 && last.input_stride == 1 && last.step == 1 && offsets % 8 == 0;
  }

  // Sets how many taps a fill serves, and so the planes and the rim of the patch.
  void serve_taps(int a, i64 taps) {
    PatchAxis& own = axis(a);
    const bool is_regular = own.step > 0 && own.step < far && own.dilation >= 0 && own.dilation < far;
    own.fill_taps = i32(is_regular ? integer::clamp<i64>(taps, 1, most_fill_pieces) : 1);
    const i64 common = is_regular ? common_divisor(own.step, own.dilation) : 1, period = is_regular ? own.step / common : 1;
    own.jump = i32(is_regular ? own.dilation / common : 0);
    planes_[a] = smaller<i64>(period, own.fill_taps);
    rims_[a] = own.phases > 1 ? ceil_div(own.dilation * (own.fill_taps - 1), own.phases) : (own.fill_taps - 1) / period * own.jump;
  }

  i64 length_of(int a) { return ceil_div(larger<i64>(axis(a).positions, 1), axis(a).phases); }

  // `span` is what the later axes take of the run. MMAs run over the rims too, and the ordinary cores do not.
  void try_tiles(int a, i64 pitch, i64 span) {
    if (a < 0) return weigh(pitch);
    if (pitch > limits_.patch_cells) return;
    const i64 phases = limits_.inner_phases[a], window = limits_.windows[a], granule = window / common_divisor(window, phases);
    // A window may hang over the end of a row, since what it reads there is masked.
    const i64 length = length_of(a), whole = a == rank_ - 1 ? length : ceil_div(length, granule) * granule;
    const i64 rim = smaller<i64>(rims_[a], limits_.patch_cells), gap = limits_.is_depthwise ? 0 : rim;
    const i64 result_pitch = limits_.is_depthwise ? span : pitch, room = (limits_.run - span) / result_pitch + 1;
    i64 tried = 0;
    const int most_rows = a == rank_ - 1 ? 32 : 4;
    for (int rows = 1; rows <= most_rows + 1; ++rows) {
      // The last try is the smallest tile, so that something always fits.
      const i64 most = rows > most_rows ? granule : (room + gap) / rows - gap;
      if (most < smaller(whole, granule)) continue;
      const i64 count = most >= whole ? 1 : ceil_div(length, most / granule * granule);
      const i64 tile = count == 1 ? whole : ceil_div(ceil_div(length, count), granule) * granule;
      if (tile == tried || tile > room) continue;
      axis(a).tile = i32(tried = tile), axis(a).pitch = i32(pitch), axis(a).result_pitch = i32(result_pitch);
      try_tiles(a - 1, pitch * (tile + rim), span + (tile - 1) * result_pitch);
    }
  }

  // Neighbouring chunks of a position then lie in different banks: four that are copied, or eight from runs.
  i64 chunk_pitch_for(i64 cells) const { return trial_.takes_runs ? (cells + 6) / 8 * 8 + 1 : (cells + 5) / 8 * 8 + 2; }

  f64 loading_clocks(i64 cells) const;
  void weigh(i64 plane_cells);
  void adopt(i64 plane_cells, i64 fill_chunks, f64 microseconds);

  const Device& device_;
  const Convolution& convolution_;
  const PatchLimits& limits_;
  const int rank_;
  Patches trial_;
  i64 planes_[most_axes], rims_[most_axes];
  PatchPlan best_ = {};
};

// For one fill.
f64 Search::loading_clocks(i64 cells) const {
  if (trial_.takes_vectors) return cells * per_copied_cell;
  const PatchAxis& last = trial_.axes[rank_ - 1];
  const i64 side = last.tile + rims_[rank_ - 1], rows = cells / side;
  const f64 ends = rows * (convolution_.channel_stride == 1 ? 1 : limits_.per_cell) * per_loaded_row;
  if (!trial_.takes_runs) return cells * (trial_.folded_taps ? per_folded_cell : per_gathered_cell) + ends;
  // The block waits for its last round of runs, however few threads have one.
  const bool tiles_are_alike = last.tile % 8 == 0 || last.tile * last.phases >= last.positions;
  const i64 lead = tiles_are_alike ? (u64(last.shift) + (last.offset > 0)) % 8 : 7;
  const i64 runs = rows * smaller(ceil_div<i64>(lead + side, 8), last.input_extent / 8);
  const i64 in_whole_rounds = ceil_div<i64>(runs, limits_.threads) * limits_.threads;
  return 8 * (runs * per_turned_cell + in_whole_rounds * per_cell_of_a_round) + ends;
}

void Search::weigh(i64 plane_cells) {
  f64 cells = f64(plane_cells), tiles = 1, tap_blocks = 1, taps = 1, fill_taps = 1, outer_phases = 1, positions = 1, phases = 1;
  for (int a = 0; a < rank_; ++a) {
    const PatchAxis& own = axis(a);
    cells *= planes_[a], taps *= own.taps, fill_taps *= own.fill_taps, tap_blocks *= ceil_div<i64>(own.taps, own.fill_taps);
    tiles *= ceil_div<i64>(length_of(a), own.tile), positions *= own.tile, phases *= limits_.inner_phases[a];
    if (limits_.inner_phases[a] == 1) outer_phases *= smaller(own.phases, larger<i64>(own.positions, 1));
  }
  if (cells > limits_.patch_cells || fill_taps > most_fill_pieces) return;
  i64 fill_chunks = smaller(limits_.patch_cells / chunk_pitch_for(i64(cells)), i64(most_fill_pieces / fill_taps));
  if (fill_chunks == 0 || (limits_.is_depthwise && fill_chunks < trial_.chunks)) return;
  // An even count pairs up without zeros, and a multiple of four is gathered with less arithmetic.
  if (fill_chunks < trial_.chunks) fill_chunks -= fill_chunks % (fill_chunks >= 4 ? 4 : fill_chunks >= 2 ? 2 : 1);
  fill_chunks = integer::clamp<i64>(trial_.chunks, 1, fill_chunks);
  const f64 fills = tap_blocks * ceil_div<i64>(trial_.chunks, fill_chunks);
  const f64 programs = f64(convolution_.groups) * outer_phases * ceil_div<i64>(convolution_.columns, limits_.columns);
  const f64 fill_stages = (fill_taps * fill_chunks + phases) / limits_.stage_steps + 1;
  if (larger(programs * tiles, programs * fills * fill_stages) >= 0x1p31) return;

  const PatchAxis& last = axis(rank_ - 1);
  const f64 loading = tap_blocks * trial_.chunks / fill_chunks * loading_clocks(i64(cells) * fill_chunks);
  const f64 pieces = taps * trial_.chunks / outer_phases;
  const f64 steps = limits_.is_depthwise ? taps / outer_phases : pieces / 2 + fills * phases / 2 * (fill_chunks % 2);
  const f64 columns = smaller<i64>(convolution_.columns, limits_.columns);
  const bool cuts_rows = last.tile < length_of(rank_ - 1);
  const f64 storing = phases * (limits_.run * limits_.columns * per_sum + positions * columns * per_result) +
                      cuts_rows * positions / last.tile * limits_.stored_rows * per_stored_row;
  const f64 work = loading + steps * limits_.step_clocks * exposed_share_of_steps + storing;
  const f64 waiting = tile_latency + fills * fill_latency;
  const f64 turns = f64(ceil_div<i64>(i64(programs * tiles), device_.multiprocessors));
  const f64 at_once = smaller<f64>(turns, limits_.blocks_at_once);
  const f64 microseconds = turns * (work + waiting / larger(at_once, 1.0)) / clocks_in_a_microsecond;
  if (!best_.fits || microseconds < best_.microseconds) adopt(plane_cells, fill_chunks, microseconds);
}

void Search::adopt(i64 plane_cells, i64 fill_chunks, f64 microseconds) {
  Patches patches = trial_;
  i64 cells = plane_cells, tiles = 1, tap_blocks = 1, outer_phases = 1, pieces = fill_chunks, phases = 1;
  for (int a = rank_ - 1; a >= 0; --a) {
    PatchAxis& own = patches.axes[a];
    const bool is_outer = limits_.inner_phases[a] == 1;
    const i64 own_tiles = ceil_div<i64>(length_of(a), own.tile), own_blocks = ceil_div<i64>(own.taps, own.fill_taps);
    own.tiles = small_divider(u32(own_tiles)), own.tap_blocks = small_divider(u32(own_blocks));
    own.outer_phases = small_divider(is_outer ? u32(smaller(own.phases, own.positions)) : 1);
    own.side = small_divider(u32(own.tile + rims_[a])), own.planes = small_divider(u32(planes_[a]));
    own.tile_side = small_divider(own.tile), own.plane_pitch = i32(cells);
    cells *= planes_[a], tiles *= own_tiles, tap_blocks *= own_blocks, outer_phases *= own.outer_phases.divisor;
    pieces *= is_outer ? ceil_div(own.fill_taps, own.tap_gap) : own.fill_taps;
    phases *= limits_.inner_phases[a];
  }
  const i64 column_tiles = ceil_div<i64>(convolution_.columns, limits_.columns), channel_blocks = ceil_div<i64>(patches.chunks, fill_chunks);
  patches.column_tiles = small_divider(u32(column_tiles)), patches.outer_phases = small_divider(u32(outer_phases));
  patches.channel_blocks = small_divider(u32(channel_blocks)), patches.cells = small_divider(u32(cells));
  patches.channels = small_divider(patches.channel_count);
  const u32 side = patches.axes[rank_ - 1].side.divisor;
  patches.rows = u32(cells) / side;
  // All threads share the rows in one round if they can, since each round waits for memory.
  const u32 takers = limits_.threads / (patches.folded_taps ? 1 : 4), least = patches.folded_taps ? 8 : ceil_div<u32>(side, copied_share);
  patches.row_parts = small_divider(smaller(larger(takers / patches.rows, least), side));
  patches.fills = u32(tap_blocks * channel_blocks);
  patches.fill_stages = u32(ceil_div<i64>(limits_.is_depthwise ? pieces / fill_chunks : (pieces + phases) / 2, limits_.stage_steps));
  patches.fill_chunks = i32(fill_chunks), patches.chunk_pitch = i32(chunk_pitch_for(cells));
  const i64 programs = convolution_.groups * outer_phases * column_tiles;
  best_ = {{true, microseconds}, patches, programs * tiles, programs * patches.fills * patches.fill_stages};
}

}  // namespace

bool Convolution::is_empty() const {
  bool empty = groups <= 0 || columns <= 0;
  for (int a = 0; a < rank; ++a) empty |= axes[a].positions <= 0;
  return empty;
}

const PatchPlan& plan_patches(const Device& device, const Convolution& convolution, const PatchLimits& limits) {
  struct Answer {
    const Device* device;
    const PatchLimits* limits;
    Convolution convolution;
    PatchPlan plan;
  };
  // A search takes longer than a small call, so each thread remembers its recent answers.
  constexpr int remembered = 256;
  static thread_local Answer recent[remembered];
  static constexpr PatchPlan nothing = {{true, 0}, {}, 0, 0};
  if (convolution.is_empty()) return nothing;
  u64 hash = (convolution.groups * 31 + convolution.columns) * 31 + convolution.channels;
  for (int a = 0; a < convolution.rank; ++a) hash = hash * 31 + convolution.axes[a].positions;
  Answer& answer = recent[((hash * 0x9e3779b97f4a7c15 >> 40) + uintptr_t(&limits) / 64) % remembered];
  if (answer.device != &device || answer.limits != &limits || memcmp(&answer.convolution, &convolution, sizeof convolution)) {
    answer = {&device, &limits, convolution, Search(device, convolution, limits).best()};
  }
  return answer.plan;
}

Patches allocate_patches(Call& call, const PatchPlan& plan, const PatchLimits& limits, bool& is_written) {
  Patches patches = plan.patches;
  i64 counts = i64(patches.outer_phases.divisor) * patches.fills;
  for (const int phases : limits.inner_phases) counts *= larger(phases, 1);
  const i64 program_bytes = plan.program_blocks * limits.stage_bytes;
  patches.program = static_cast<u8*>(call.scratch_for_weights(&limits, program_bytes + 4 * counts, is_written));
  patches.step_counts = reinterpret_cast<u32*>(patches.program + program_bytes);
  return patches;
}

PassShape pass_shape(const Patches& patches, const PatchLimits& limits, List<int> windows) {
  PassShape shape = {{}, 1};
  for (int a = 0; a < int(windows.size()); ++a) {
    shape.sides[a] = small_divider(ceil_div(patches.axes[a].tile * limits.inner_phases[a], windows.begin()[a]));
    shape.count *= shape.sides[a].divisor;
  }
  return shape;
}

}  // namespace kernloom::host
