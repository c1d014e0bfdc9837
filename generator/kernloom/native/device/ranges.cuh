// Reductions over ranges that come from data.
#pragma once
#include <kernloom/reduce.cuh>
#include <kernloom/sequences.h>

namespace kernloom {

// A reduction within an expression. With 32 `Members`, a warp shares out its terms, and all of its lanes must be here.
template <class State, int Members, class TermAt> KL_DEVICE auto reduce_range(i64 count, TermAt term_at) {
  State state;
  KL_UNROLL_BY_FOUR for (i64 counter = threadIdx.x % Members; counter < count; counter += Members) {
    if constexpr (same_type<decltype(result_of(state)), typename State::Term>) add_term(state, term_at(counter));
    else add_term(state, term_at(counter), counter);
  }
  if constexpr (Members > 1) merge_lanes(state);
  return result_of(state);
}

// A block's turns. At first each warp takes groups of units as it becomes free, with a few lanes for each. A group with a
// long range puts itself off, and has the whole block in a later turn. Who takes it, and when, changes no sum.
struct RangeMember {
  const RangeTeams& teams;
  u32 board;  // how many groups are taken, how many are put off, and which
  i64 first_unit;
  int pitch, turn = 0, group, size, member;
  bool is_active;

  KL_DEVICE RangeMember(const RangeTeams& teams, u32 board) : teams(teams), board(board), size(teams.size) {
    const u32 blocks = gridDim.x / teams.strips;
    pitch = teams.spacing * teams.strips;
    first_unit = i64(blockIdx.x % blocks) * teams.groups * pitch + blockIdx.x / blocks * teams.spacing + (threadIdx.x & (teams.spacing - 1));
    member = threadIdx.x >> ptx::lowest_bit(teams.spacing) & (size - 1);
    take(threadIdx.x >> log_span());
    if (threadIdx.x == 0) store_shared(board, int(blockDim.x >> log_span())), store_shared(board + 4, 0);
    sync_block();
  }

  KL_DEVICE int log_span() const { return ptx::lowest_bit(teams.size * teams.spacing); }
  KL_DEVICE i64 own_unit() const { return first_unit + i64(group) * pitch; }
  KL_DEVICE i64 unit() const { return smaller(own_unit(), teams.units - 1); }
  KL_DEVICE void take(int number) { group = number, is_active = group < teams.groups && own_unit() < teams.units; }

  KL_DEVICE void put_off_if_long(i64 count) {
    if (turn) return;
    const int span = size * teams.spacing;
    const u32 lanes = lanes_where(is_active && count > teams.long_range) >> (lane_index() & -span);
    if (lanes << (32 - span) == 0) return;
    if ((threadIdx.x & (span - 1)) == 0) store_shared(board + 4 * (2 + atomic_add_shared(board + 4, 1)), group);
    is_active = false;
  }

  KL_DEVICE bool next_turn() {
    if (turn == 0) {
      const int first = shuffle(lane_index() ? 0 : atomic_add_shared(board, 32 >> log_span()), 0);
      take(first + (lane_index() >> log_span()));
      if (first < teams.groups) return true;
      sync_block();
    }
    if (++turn > load_shared<int>(board + 4)) return false;
    take(load_shared<int>(board + 4 * (1 + turn)));
    size = blockDim.x >> ptx::lowest_bit(teams.spacing);
    member = threadIdx.x >> ptx::lowest_bit(teams.spacing);
    return true;
  }
};

}  // namespace kernloom
