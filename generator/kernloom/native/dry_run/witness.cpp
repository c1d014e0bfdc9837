// Prints the reasoning of a call, one JSON object a line. tools/dry_run.py reads it.
#include <kernloom/dry_run/driver.h>
#include <kernloom/host/cost_model.h>
#include <kernloom/patches.h>
#include <stdio.h>

namespace kernloom::host::witness {
namespace {

const char* json(bool value) { return value ? "true" : "false"; }

// The bytes between rows, along any axis, if that is not a multiple of `alignment`; and else 0.
long long stray_pitch(const Array& array, int alignment) {
  for (int axis = array.rank - 1; axis >= 0; --axis) {
    const i64 bytes = array.strides[axis] * array.element_bytes;
    if (array.strides[axis] > 1 && bytes % alignment) return bytes;
  }
  return 0;
}

}  // namespace

void tested_for_vectors(const Array& array, int count, bool aligned) {
  if (aligned) return;
  const int bytes = array.packed ? count / 2 : count * array.element_bytes;
  printf(R"({"event": "misaligned", "tensor": "%s", "alignment": %d, "pitch": %lld})" "\n", array.name, bytes, stray_pitch(array, bytes));
}

void estimated(const Product& product, const Tiling& tiling, const Estimate& estimate) {
  splits_sum(estimate.splits);
  const f64 operations = 2.0 * product.batches * product.rows * product.columns * product.depth * tiling.stacked;
  printf(R"({"event": "estimated", "microseconds": %.17g, "operations": %.0f, "question": ")", estimate.microseconds, operations);
  const Question question{product, tiling};
  for (size_t at = 0; at < sizeof question; ++at) printf("%02x", reinterpret_cast<const u8*>(&question)[at]);
  puts("\"}");
}

void splits_sum(long long parts) { printf(R"({"event": "split", "parts": %lld})" "\n", parts); }

void patched(const Patches& patches, int rank) {
  printf(R"({"event": "patched", "fills": %u, "folds_taps": %s, "tile": [)", patches.fills, json(patches.folded_taps));
  for (int a = 0; a < rank; ++a) printf(a ? ", %d" : "%d", patches.axes[a].tile);
  printf(R"(], "cells": %u})" "\n", patches.cells.divisor);
}

void offered(int number, bool fits, bool wanted, double cost) {
  printf(R"({"event": "offered", "number": %d, "fits": %s, "wanted": %s, "cost": %.17g})" "\n", number, json(fits), json(wanted), cost);
}

void picked(int number) { printf(R"({"event": "picked", "number": %d})" "\n", number); }
void finished() { puts(R"({"event": "finished"})"); }

void portioned(const char* size, long long length, long long count) {
  printf(R"({"event": "portioned", "size": "%s", "length": %lld, "count": %lld})" "\n", size, length, count);
}

void repeats() { puts(R"({"event": "repeated"})"); }

void copies(const Array& to, const Array& from) {
  const bool inward = driver::is_scratch(to.data);
  const Array& own = inward ? from : to;
  f64 bytes = from.element_bytes;
  for (int axis = 0; axis < from.rank; ++axis) bytes *= f64(from.stored_extent(axis));
  printf(R"({"event": "copied", "tensor": "%s", "into_scratch": %s, "bytes": %.0f, "pitch": %lld})" "\n", own.name, json(inward), bytes,
         stray_pitch(own, 16));
}

void maps_result(bool aligned) {
  if (!aligned) puts(R"({"event": "stored_without_tma"})");
}

}  // namespace kernloom::host::witness
