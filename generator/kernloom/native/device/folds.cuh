// Reductions over some columns of a row of an accumulator, which four lanes share.
#pragma once
#include <kernloom/reduce.cuh>

namespace kernloom {

constexpr int pairs_of_block = 16;  // that a thread holds, for its two rows

template <class State> KL_DEVICE void take_term(State& state, bool is_first, typename State::Term term) {
  if (is_first) state.value = term;
  else add_term(state, term);
}

// A thread's part of one of its rows.
template <class T> struct BlockOfRow {
  static constexpr int count = pairs_of_block;
  const T* both_rows;
  int half;
  i32 columns_left;

  static KL_DEVICE int column(int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; }

  KL_DEVICE void read(T (&terms)[count], T past_the_edge) const {
    KL_UNROLL for (int i = 0; i < count; ++i) terms[i] = both_rows[i / 2 * 4 + 2 * half + i % 2];
    if (columns_left >= 4 * count) return;
    KL_UNROLL for (int i = 0; i < count; ++i) terms[i] = column(i) < columns_left ? terms[i] : past_the_edge;
  }
};

template <class State, int N> KL_DEVICE typename State::Term over_four_lanes(const typename State::Term (&terms)[N]) {
  State state;
  state.add(terms);
  merge_lanes(state, 1, 4);
  return state.value;
}

template <class State> KL_DEVICE typename State::Term fold_of_block(const BlockOfRow<typename State::Term>& block) {
  typename State::Term terms[pairs_of_block];
  block.read(terms, State::neutral());
  return over_four_lanes<State>(terms);
}

// The sum of exp(term - the block's largest term).
template <class T> KL_DEVICE T weights_of_block(const BlockOfRow<T>& block) {
  T terms[pairs_of_block];
  block.read(terms, lowest<T>());
  const T top = over_four_lanes<Max<T>>(terms);
  KL_UNROLL for (T& term : terms) term = real::exp_below(term, top);
  return over_four_lanes<Sum<T>>(terms);
}

// The sum of (term - the block's mean)^2. A mean that is not finite counts as zero, as plan/variance.py expects.
template <class T> KL_DEVICE T squares_of_block(const BlockOfRow<T>& block) {
  T terms[pairs_of_block];
  block.read(terms, 0);
  const T total = over_four_lanes<Sum<T>>(terms);
  const T mean = block.columns_left >= 4 * block.count ? total / (4 * block.count) : total / block.columns_left;
  const T origin = real::abs(mean) < highest<T>() ? mean : 0;
  block.read(terms, origin);
  KL_UNROLL for (T& term : terms) term = (term - origin) * (term - origin);
  return over_four_lanes<Sum<T>>(terms);
}

// Of the first NaN, or else of the first term that `State` picks.
template <class State> KL_DEVICE i32 position_in_block(const BlockOfRow<typename State::Term>& block) {
  typename State::Term terms[pairs_of_block];
  block.read(terms, State::neutral());
  const auto best = over_four_lanes<State>(terms);
  i32 positions[pairs_of_block];
  KL_UNROLL for (int i = 0; i < pairs_of_block; ++i) positions[i] = terms[i] == best || terms[i] != terms[i] ? block.column(i) : highest<i32>();
  return over_four_lanes<Min<i32>>(positions);
}

}  // namespace kernloom
