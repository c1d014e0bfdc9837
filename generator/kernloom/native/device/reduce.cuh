// Reductions: the state that a thread gathers, and how the threads of a team combine theirs.
#pragma once
#include <kernloom/math.cuh>
#include <kernloom/ptx/async.cuh>
#include <kernloom/warp.cuh>

namespace kernloom {

// A reduction whose state is one term. `Rule` gives the term that changes nothing, and joins two terms.
template <class T, class Rule> struct Fold {
  using Term = T;
  T value = Rule::neutral();

  static KL_DEVICE T neutral() { return Rule::neutral(); }
  KL_DEVICE void merge(const Fold& other) { value = Rule::join(value, other.value); }

  template <int N> KL_DEVICE void add(const T (&terms)[N]) {
    value = Rule::join(value, joined(Rule{}, terms));
  }
};

template <class Rule, class T, int N> KL_DEVICE T joined(Rule, const T (&terms)[N]) {
  T part = terms[0];
  KL_UNROLL for (int i = 1; i < N; ++i) part = Rule::join(part, terms[i]);
  return part;
}

#define KL_FOLD(Name, neutral_term, on_floats, on_integers)              \
  template <class T> struct Name##Rule {                                 \
    static KL_DEVICE T neutral() { return neutral_term; }                \
    static KL_DEVICE T join(T a, T b) {                                  \
      if constexpr (is_real<T>) return on_floats;                        \
      else return on_integers;                                           \
    }                                                                    \
  };                                                                     \
  template <class T> using Name = Fold<T, Name##Rule<T>>;
KL_FOLD(Sum, 0, a + b, integer::add(a, b))
KL_FOLD(Prod, 1, a * b, integer::multiply(a, b))
KL_FOLD(Max, lowest<T>(), real::max(a, b), larger(a, b))
KL_FOLD(Min, highest<T>(), real::min(a, b), smaller(a, b))
KL_FOLD(Any, false, a || b, a || b)
KL_FOLD(All, true, a && b, a && b)
#undef KL_FOLD

template <class T> struct Ranked {
  T key;
  i64 index;
};

// NaN wins, and then the lowest index. The index of no term, -1, counts as the highest.
template <class T, bool Largest> struct RankRule {
  static KL_DEVICE Ranked<T> neutral() { return {Largest ? lowest<T>() : highest<T>(), -1}; }
  static KL_DEVICE Ranked<T> join(Ranked<T> a, Ranked<T> b) {
    const bool a_nan = a.key != a.key, b_nan = b.key != b.key, tie = a.key == b.key || (a_nan && b_nan);
    const bool first = tie ? u64(a.index) < u64(b.index) : a_nan || (Largest ? a.key > b.key : a.key < b.key);
    return {first ? a.key : b.key, first ? a.index : b.index};
  }
};

// A thread's terms come in order, so the first that has the best key wins.
template <class T, bool Largest, int N> KL_DEVICE Ranked<T> joined(RankRule<T, Largest>, const Ranked<T> (&terms)[N]) {
  Ranked<T> best = terms[N - 1];
  KL_UNROLL for (int i = 0; i < N - 1; ++i) best.key = Choose<Largest, MaxRule<T>, MinRule<T>>::join(best.key, terms[i].key);
  KL_UNROLL for (int i = N - 2; i >= 0; --i) {
    if (terms[i].key == best.key || terms[i].key != terms[i].key) best.index = terms[i].index;
  }
  return best;
}

template <class T> using Argmax = Fold<Ranked<T>, RankRule<T, true>>;
template <class T> using Argmin = Fold<Ranked<T>, RankRule<T, false>>;

// The largest term, and the sum of exp(term - top), in one pass.
template <class T> struct Softmax {
  using Term = T;
  T top = lowest<T>(), total = 0;

  static KL_DEVICE T neutral() { return lowest<T>(); }

  KL_DEVICE void merge(const Softmax& other) {
    const T high = real::max(top, other.top);
    total = high == highest<T>() ? high : total * real::exp_below(top, high) + other.total * real::exp_below(other.top, high);
    top = high;
  }

  template <int N> KL_DEVICE void add(const T (&terms)[N]) {
    T high = top, part = 0;
    KL_UNROLL for (int i = 0; i < N; ++i) high = real::max(high, terms[i]);
    KL_UNROLL for (int i = 0; i < N; ++i) part += real::exp_below(terms[i], high);
    total = high == highest<T>() ? high : total * real::exp_below(top, high) + part;
    top = high;
  }
};

// The count and the sum of the terms, and the sum of their squared distances from their mean, in one pass.
template <class T> struct Moments {
  struct Term {
    T value;
    bool exists;

    Term() = default;
    KL_DEVICE Term(T value, bool exists = true) : value(value), exists(exists) {}
  };
  T count = 0, total = 0, squares = 0;

  static KL_DEVICE Term neutral() { return {0, false}; }

  static KL_DEVICE T share(T count) {
    if constexpr (same_type<T, f32>) return ptx::reciprocal(count);
    else return 1 / count;
  }

  KL_DEVICE void merge(const Moments& other) {
    squares += other.squares;
    const T gap = total * share(count) - other.total * share(other.count), weight = count * other.count * share(count + other.count);
    if (weight > 0) squares += gap * gap * weight;
    count += other.count, total += other.total;
  }

  template <int N> KL_DEVICE void add(const Term (&terms)[N]) {
    Moments part;
    KL_UNROLL for (const Term& term : terms) part.count += term.exists, part.total += term.value;
    const T mean = part.total * share(part.count);
    KL_UNROLL for (const Term& term : terms) part.squares += term.exists ? (term.value - mean) * (term.value - mean) : 0;
    merge(part);
  }
};

// What the language's reduction gives. For a Softmax, that is the logsumexp.
template <class T, class Rule> KL_DEVICE T result_of(const Fold<T, Rule>& state) { return state.value; }
template <class T, class Rule> KL_DEVICE i64 result_of(const Fold<Ranked<T>, Rule>& state) { return state.value.index; }
template <class T> KL_DEVICE T result_of(const Softmax<T>& state) { return real::log_total(state.top, state.total); }

template <class State> KL_DEVICE void add_term(State& state, typename State::Term term) {
  const typename State::Term one[] = {term};
  state.add(one);
}

template <class T, class Rule, class Key> KL_DEVICE void add_term(Fold<Ranked<T>, Rule>& state, Key key, i64 index) {
  add_term(state, Ranked<T>{T(key), index});
}

// Merges the states of lanes that are `first`, 2 * `first`, ... apart, below `end`.
template <class State> KL_DEVICE void merge_lanes(State& state, int first = 1, int end = 32) {
  KL_UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    if (distance >= first && distance < end) state.merge(shuffle_xor(state, distance));
  }
}

// Word i of slot s lies at 4 * (i * count + s), so that neighbouring lanes meet different banks.
template <class State> KL_DEVICE State merge_slots(u32 slots, int count, int spacing) {
  State state;
  KL_ROLLED for (int slot = lane_index(); slot < count; slot += 32) {
    Words<State> words;
    KL_UNROLL for (int i = 0; i < words.count; ++i) words.word[i] = load_shared<u32>(slots + 4 * (i * count + slot));
    state.merge(words.value());
  }
  merge_lanes(state, spacing);
  return state;
}

// Gives every thread of a team the whole result; or, unless `for_all`, at least its first member. The `size` members are
// `spacing` threads apart, and lie within one warp or span the block. `slots` holds `spacing` states for each warp.
template <class State> KL_DEVICE void merge_team(State& state, int size, int spacing, u32 slots, bool for_all = true) {
  merge_lanes(state, spacing, size * spacing);
  if (size * spacing <= 32) return;
  const Words<State> words(state);
  const int slot = threadIdx.x / 32 * spacing + lane_index(), count = blockDim.x / 32 * spacing;
  if (lane_index() < spacing) {
    KL_UNROLL for (int i = 0; i < words.count; ++i) store_shared(slots + 4 * (i * count + slot), words.word[i]);
  }
  sync_block();
  if (for_all || threadIdx.x < 32) state = merge_slots<State>(slots, count, spacing);
  sync_block();
}

template <class State, int Count> struct Bundle {
  State states[Count];

  KL_DEVICE void merge(const Bundle& other) {
    KL_UNROLL for (int i = 0; i < Count; ++i) states[i].merge(other.states[i]);
  }
};

// The same for several states, `AtOnce` of them between one pair of barriers.
template <int AtOnce, class State, int Count>
KL_DEVICE void merge_teams(State (&states)[Count], int size, int spacing, u32 slots, bool for_all) {
  KL_UNROLL for (int first = 0; first < Count; first += AtOnce) {
    Bundle<State, AtOnce> bundle;
    KL_UNROLL for (int i = 0; i < AtOnce; ++i) bundle.states[i] = states[first + i];
    merge_team(bundle, size, spacing, slots, for_all);
    KL_UNROLL for (int i = 0; i < AtOnce; ++i) states[first + i] = bundle.states[i];
  }
}

// The same for a team that is a whole cluster: each warp mails its state to every block. The barrier takes one
// arrival, and neither it nor the slots may be used again.
template <class State> KL_DEVICE void merge_cluster(State& state, int blocks, u32 slots, u32 barrier) {
  merge_lanes(state);
  const Words<State> words(state);
  const int warps = blockDim.x / 32, slot = cluster_rank() * warps + threadIdx.x / 32;
  if (threadIdx.x == 0) barrier_expect(barrier, 4 * words.count * warps * blocks);
  if (lane_index() < blocks) {
    KL_UNROLL for (int i = 0; i < words.count; ++i) {
      send_word(slots + 4 * (i * warps * blocks + slot), barrier, lane_index(), words.word[i]);
    }
  }
  sync_warp();
  barrier_wait(barrier, 0);
  state = merge_slots<State>(slots, warps * blocks, 1);
}

// Where a thread stands in the launch that `teams` describes.
struct TeamMember {
  int member, row, part;  // `row` counts within the block
  i64 first_row, rows_in_grid;

  KL_DEVICE TeamMember(const Teams& teams, int spacing, bool blocks_share_rows) {
    const int span = teams.size * spacing, log_span = ptx::lowest_bit(span), log_spacing = ptx::lowest_bit(spacing);
    const int team = span <= 32 ? threadIdx.x >> log_span : 0, rows = (span <= 32 ? blockDim.x >> log_span : 1) * spacing;
    const u32 blocks = blocks_share_rows ? teams.blocks : 1;
    member = (threadIdx.x - team * span) >> log_spacing;
    row = team * spacing + (threadIdx.x & (spacing - 1));
    part = blockIdx.x % blocks;
    first_row = i64(blockIdx.x / blocks) * rows;
    rows_in_grid = i64(gridDim.x / blocks) * rows;
  }
};

// A row of any length and alignment: `head` elements, `chunks` aligned vectors, and a rest. The ends hold `count` in all.
template <int Width> struct RowEnds {
  int head, count;
  i64 chunks;

  template <class T> KL_DEVICE RowEnds(const T* row, i64 length) : head(int(-(reinterpret_cast<uintptr_t>(row) / sizeof(T)) % Width)) {
    chunks = i64(u64(length - head) / Width);
    count = int(length - chunks * Width);
  }
};

// Adding a zero that the compiler cannot see stops it from carrying one pass's wider values over to the next.
template <class T, int N, int Count> KL_DEVICE void keep_packed(Vector<T, N> (&vectors)[Count], u32 zero) {
  if constexpr (sizeof(T) < 4) {
    KL_UNROLL for (auto& vector : vectors) {
      KL_UNROLL for (auto& word : vector.words) word += zero;
    }
  }
}

template <class State, int Count, class Terms> KL_DEVICE void add_terms(State (&states)[Count], Terms (&terms)[Count]) {
  KL_UNROLL for (int i = 0; i < Count; ++i) states[i].add(terms[i]);
}

// The partial results of blocks wait in global memory for the next launch.
template <class State, int Count> KL_DEVICE void save(const State (&states)[Count], u32* memory, i64 slot) {
  KL_UNROLL for (int i = 0; i < Count; ++i) {
    const Words<State> words(states[i]);
    KL_UNROLL for (int w = 0; w < words.count; ++w) store_global(memory + (slot * Count + i) * words.count + w, words.word[w]);
  }
}

template <class State, int Count> KL_DEVICE void merge_saved(State (&states)[Count], const u32* memory, i64 slot) {
  KL_UNROLL for (int i = 0; i < Count; ++i) {
    Words<State> words;
    KL_UNROLL for (int w = 0; w < words.count; ++w) words.word[w] = load_global<u32>(memory + (slot * Count + i) * words.count + w);
    states[i].merge(words.value());
  }
}

}  // namespace kernloom
