// Runs a kernel's launches on a portion of one axis at a time, so that their scratch memory stays within the call's tensors.
#pragma once
#include <kernloom/host/call.h>

namespace kernloom::host {

struct TensorAxis {
  int tensor, axis;
};

// With its rows padded.
f64 scratch_size(int element_bytes, List<i64> shape);

class Portions {
 public:
  // `axes` must outlive it. `bytes` is the scratch memory that the whole extent would need.
  Portions(Call& call, const char* size, i64 extent, i64 granule, const List<TensorAxis>& axes, f64 bytes, bool has_own_weights);
  ~Portions();

  // Narrows the call's tensors to the next portion, if there is one. They are whole again when this is destroyed.
  bool next();
  i64 length() const { return current_; }

 private:
  void move_to(i64 start, i64 length);

  Call& call_;
  const List<TensorAxis>& axes_;
  i64 extent_, longest_, start_ = 0, current_;
  bool has_own_weights_, has_begun_ = false, was_repeating_;
};

}  // namespace kernloom::host
