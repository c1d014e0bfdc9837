// What a tiling of a product is expected to cost, and how it should be launched.
#pragma once
#include <kernloom/host/call.h>

namespace kernloom::host {

struct Product {
  i64 batches, rows, columns, depth;
  i64 groups;     // that the rows are cut into, or the columns of a transposed tiling
  i64 off_lines;  // whether rows of the operands start off the 128-byte lines of L2
  i64 left_taps, right_taps;  // how many of an operand's elements are one in memory, as in the windows of an image

  bool is_empty() const { return batches == 0 || rows == 0 || columns == 0; }
  bool fits_32_bits() const;
};

struct Tiling {
  int rows, columns, depth;
  int stacked;  // right operands that lie side by side
  int operand_bytes, result_bytes;
  int cluster_rows, cluster_columns;
  int least_splits, most_splits;
  int strip;  // 0 leaves it to the estimate
  bool defers, pingpong, transposed, scaled;
  int epilogue_operations, read_operations;  // for each element
  f32 narrow_bits = 0;                       // of an element of the left operand, if it is converted
  int conversion_operations = 0;
};

// All that an estimate depends on, beside the device. A dry run hands these to the fitter.
struct Question {
  Product product;
  Tiling tiling;
};

struct Estimate {
  f64 microseconds;
  i64 blocks;  // for each part of the sum
  int splits;
  int abreast;  // tiles in the cluster of a split sum
  u64 a_policy, b_policy;  // for L2
  u32 strip;
  bool hands_over;  // the next kernel may start under the last epilogue
  bool deals_stubs;  // see GroupedTiles
};

// Every call asks about some twenty tilings, so each thread remembers its recent answers.
class Estimator {
 public:
  Estimator(const Device& device, const Product& product);
  // The tiling must have static storage. The answer lasts until the next question.
  const Estimate& estimate(const Tiling& tiling) const;

 private:
  // A product gets a new number whenever it enters the table, so a question compares only that.
  struct Known {
    const Device* device;
    Product product;
    u64 number;
  };
  struct Answer {
    u64 product_number;
    const Tiling* tiling;
    Estimate estimate;
  };
  static constexpr int remembered = 1024;

  const Device& device_;
  const Product& product_;
  Answer* answers_;
  u64 first_slot_, number_;
};

// Of a product whose first batch axis shares out its sum, and of the launch that adds those slices up.
f64 microseconds_in_slices(const Device& device, const Product& slices, List<const Tiling*> tilings);

// A grouped product that adds its rows into a large tensor takes so many of its columns at a time, through all groups.
i32 columns_of_a_pass(const Product& product, const Tiling& tiling, i64 target_bytes);

TileOrder tile_order(const Product& product, const Tiling& tiling, u32 strip);

}  // namespace kernloom::host
