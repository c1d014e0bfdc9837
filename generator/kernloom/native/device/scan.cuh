// Scans. A state's `merge` appends a later one, and the sizes alone fix which are merged with which.
#pragma once
#include <kernloom/reduce.cuh>
#include <kernloom/sequences.h>

namespace kernloom {

// Some steps of a recurrence, as scale * state + offset.
template <class T> struct Affine {
  using Term = Affine;
  T scale = 1, offset = 0;

  static KL_DEVICE Affine neutral() { return {}; }

  KL_DEVICE void add(const Affine (&step)[1]) { *this = {times(step[0].scale, scale), plus(times(step[0].scale, offset), step[0].offset)}; }
  KL_DEVICE void merge(const Affine& later) { *this = {scaled(later.scale, scale), offset == 0 ? later.offset : plus(times(later.scale, offset), later.offset)}; }

  static KL_DEVICE T plus(T a, T b) { return SumRule<T>::join(a, b); }
  static KL_DEVICE T times(T a, T b) { return ProdRule<T>::join(a, b); }

  // Many scales may overflow together, while a zero passes through them one by one. A step whose own scale is not finite
  // has left a NaN in its offset.
  static KL_DEVICE T scaled(T scale, T value) { return value == 0 ? value : times(scale, value); }
};

// The same, where an `if` may leave the state out. What came before such a step has no effect, not even as a NaN.
template <class T> struct Restarting {
  using Term = Restarting;
  Affine<T> steps;
  u32 restarts = false;

  static KL_DEVICE Restarting neutral() { return {}; }

  KL_DEVICE void add(const Restarting (&step)[1]) {
    add_term(steps, step[0].steps);
    if (step[0].restarts) *this = step[0];
  }

  KL_DEVICE void merge(const Restarting& later) {
    steps.merge(later.steps);
    if (later.restarts) *this = later;
  }
};

template <class T> KL_DEVICE T result_of(const Affine<T>& state) { return state.offset; }
template <class T> KL_DEVICE T result_of(const Restarting<T>& state) { return state.steps.offset; }

template <class State> KL_DEVICE State joined(State earlier, const State& later) {
  earlier.merge(later);
  return earlier;
}

// Of the members before this one, and of all.
template <class State> struct Prefix {
  State before, total;
};

// One level of a row's tree of tiles, and the node in it that a tile belongs to.
struct Level {
  u64* words;
  u32 node, nodes;
  i64 pitch;

  KL_DEVICE u64* at(u32 other) const { return words + other * pitch; }
  KL_DEVICE int branch(int branches) const { return node & (branches - 1); }
  KL_DEVICE Level above(int branches) const { return {at(nodes), node >> ptx::lowest_bit(branches), nodes >> ptx::lowest_bit(branches), pitch}; }
};

// Where a thread stands in the launch that `teams` describes.
struct ScanMember {
  const ScanTeams& teams;
  int member, span;  // `span` is the lanes of this warp that its team covers
  i64 row, first_tile, end_tile;
  bool has_row;
  u32 slots, other_slots;  // the second is what turns either half's address into the other's

  KL_DEVICE ScanMember(const ScanTeams& teams, u32 slots, u32 second_half)
      : teams(teams), first_tile(0), end_tile(teams.tiles), slots(slots), other_slots(slots ^ second_half) {
    const int whole = teams.size * teams.spacing, team = whole <= 32 ? threadIdx.x >> ptx::lowest_bit(whole) : 0;
    const int rows = blockDim.x >> ptx::lowest_bit(teams.size);
    span = smaller(whole, 32);
    member = (threadIdx.x - team * whole) >> ptx::lowest_bit(teams.spacing);
    u32 block = blockIdx.x;
    if (teams.board) {
      const u32 ticket = u32(take_ticket(teams.board, slots)), row_blocks = gridDim.x / u32(teams.tiles);
      block = ticket % row_blocks, first_tile = ticket / row_blocks, end_tile = first_tile + 1;
    }
    const i64 own = i64(block) * rows + team * teams.spacing + (threadIdx.x & (teams.spacing - 1));
    has_row = own < teams.rows;
    row = has_row ? own : teams.rows - 1;
  }

  // Along a row, the lanes of a warp take neighbouring chunks. Down columns, a member's own chunks are neighbours.
  template <class Config> KL_DEVICE i64 chunk(i64 tile, int u) const {
    const int in_warp = Config::down ? 0 : member % 32;
    return tile * teams.size * Config::unroll + (member - in_warp) * Config::unroll + u * (Config::down ? 1 : span) + in_warp;
  }

  template <class State> KL_DEVICE Prefix<State> over_lanes(State own) const {
    const int lane = lane_index(), position = lane & (span - 1), spacing = teams.spacing;
    if (spacing == span) return {State(), own};
    KL_UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      if (distance >= spacing && distance < span) {
        const State earlier = shuffle(own, lane - distance);
        if (position >= distance) own = joined(earlier, own);
      }
    }
    const State before = shuffle(own, lane - spacing);
    return {position >= spacing ? before : State(), shuffle(own, lane - position + span - spacing + (lane & (spacing - 1)))};
  }

  // All members in a warp give the same state. Calls use the two halves of the slots in turn, and so need one barrier each.
  template <class State> KL_DEVICE Prefix<State> over_warps(const State& own) {
    if (teams.size * teams.spacing <= 32) return {State(), own};
    constexpr int count = Words<State>::count, together = count % 4 == 0 ? 4 : count % 2 == 0 ? 2 : 1, pieces = count / together;
    struct alignas(4 * together) Piece {
      u32 word[together];
    };
    const int warps = blockDim.x / 32, own_warp = warp_index(), line = sizeof(Piece) * teams.spacing;
    const u32 column = (slots ^= other_slots) + sizeof(Piece) * (threadIdx.x & (teams.spacing - 1));
    Words<State> words(own);
    if (lane_index() < teams.spacing) {
      KL_UNROLL for (int i = 0; i < pieces; ++i) {
        Piece piece;
        __builtin_memcpy(&piece, words.word + i * together, sizeof piece);
        store_shared(column + line * (own_warp * pieces + i), piece);
      }
    }
    sync_block();
    Prefix<State> prefix;
    const auto merge_warp = [&](int warp) KL_LAMBDA {
      KL_UNROLL for (int i = 0; i < pieces; ++i) {
        const Piece piece = load_shared<Piece>(column + line * (warp * pieces + i));
        __builtin_memcpy(words.word + i * together, &piece, sizeof piece);
      }
      prefix.total.merge(words.value());
    };
    if constexpr (count <= 2) {
      KL_UNROLL_BY_FOUR for (int warp = 0; warp < warps; ++warp) {
        if (warp == own_warp) prefix.before = prefix.total;
        merge_warp(warp);
      }
    } else {  // a choice at each warp would cost as much as its merging
      KL_ROLLED for (int warp = 0; warp < own_warp; ++warp) merge_warp(warp);
      prefix.before = prefix.total;
      KL_ROLLED for (int warp = own_warp; warp < warps; ++warp) merge_warp(warp);
    }
    return prefix;
  }

  // The total of the tiles before this one. They form a tree with a branch for each member, and the last tile under a
  // node posts its total. So no wait is longer than the tree is deep, and no timing changes a sum's order.
  template <class State> KL_DEVICE State over_earlier_tiles(State own, int words_before) {
    constexpr int count = Words<State>::count;
    Level level{teams.board + 1 + teams.nodes * teams.rows * words_before + row, u32(first_tile), u32(teams.tiles), count * teams.rows};
    State before;
    KL_ROLLED for (bool is_last = true; is_last; level = level.above(teams.size)) {
      const Words<State> words(own);
      if (member == 0 && has_row) {
        KL_UNROLL for (int i = 0; i < count; ++i) post_word(level.at(level.node) + i * teams.rows, 1, words.word[i]);
      }
      if (level.node == 0) break;
      // What others wait for is posted first. The remaining levels are then awaited together.
      is_last = level.branch(teams.size) == teams.size - 1;
      const State earlier = earlier_nodes<State>(level, is_last);
      before = joined(earlier, before), own = joined(earlier, own);
    }
    return before;
  }

  // The total of the earlier branches at this level and, unless `only_here`, at all above it.
  template <class State> KL_DEVICE State earlier_nodes(const Level& lowest, bool only_here) {
    int total = lowest.branch(teams.size);
    KL_ROLLED for (Level level = lowest.above(teams.size); level.node && !only_here; level = level.above(teams.size)) total += level.branch(teams.size);
    const int each = (total + teams.size - 1) >> ptx::lowest_bit(teams.size);
    State gathered;
    KL_ROLLED for (int entry = member * each; entry < smaller(total, (member + 1) * each) && has_row; ++entry) {
      Level level = lowest;
      int distance = total - entry;
      KL_ROLLED for (; distance > level.branch(teams.size); level = level.above(teams.size)) distance -= level.branch(teams.size);
      const u64* const first = level.at(level.node - distance);
      Words<State> words;
      u64 posted[Words<State>::count];
      KL_UNROLL for (int i = 0; i < words.count; ++i) posted[i] = peek_word(first + i * teams.rows);
      KL_UNROLL for (int i = 0; i < words.count; ++i) words.word[i] = u32(posted[i] >> 32 ? posted[i] : await_word(first + i * teams.rows, 1));
      gathered.merge(words.value());
    }
    return over_warps(over_lanes(gathered).total).total;
  }
};

// One scan's part of a tile. A thread has `runs` of `length` steps in a row, for each of `lanes` rows.
template <class State, class Config> struct Scan {
  static constexpr int lanes = Config::down ? Config::width : 1, runs = Config::down ? 1 : Config::unroll;
  static constexpr int length = Config::down ? Config::unroll : Config::width;
  using States = Bundle<State, lanes>;

  States carried;  // up to the end of the last tile
  typename State::Term terms[Config::unroll][Config::width];
  decltype(result_of(State())) results[Config::unroll][Config::width];

  template <class T> static KL_DEVICE T& at(T (&values)[Config::unroll][Config::width], int run, int step, int lane) {
    if constexpr (Config::down) return values[step][lane];
    else return values[run][Config::reverse ? length - 1 - step : step];
  }

  KL_DEVICE auto last(int lane) const { return result_of(carried.states[Config::down ? lane : 0]); }

  template <bool Exclusive> KL_DEVICE void run(ScanMember& me, int words_before) {
    States starts[runs], of_warp;
    KL_UNROLL for (int run = 0; run < runs; ++run) {
      States own;
      KL_UNROLL for (int i = 0; i < length * lanes; ++i) add_term(own.states[i % lanes], at(terms, run, i / lanes, i % lanes));
      const Prefix<States> in_run = me.over_lanes(own);
      starts[run] = run ? joined(of_warp, in_run.before) : in_run.before;
      of_warp = run ? joined(of_warp, in_run.total) : in_run.total;
    }
    const Prefix<States> in_tile = me.over_warps(of_warp);
    if (me.teams.board) carried = me.over_earlier_tiles(in_tile.total, words_before);
    const States before_warp = joined(carried, in_tile.before);
    carried.merge(in_tile.total);
    KL_UNROLL for (int run = 0; run < runs; ++run) {
      States running = joined(before_warp, starts[run]);
      KL_UNROLL for (int i = 0; i < length * lanes; ++i) {
        State& state = running.states[i % lanes];
        if (!Exclusive) add_term(state, at(terms, run, i / lanes, i % lanes));
        at(results, run, i / lanes, i % lanes) = result_of(state);
        if (Exclusive) add_term(state, at(terms, run, i / lanes, i % lanes));
      }
    }
  }
};

}  // namespace kernloom
