// What the generated structs `Params` and `Shared` need, on the host and on the device.
#pragma once
#include <kernloom/base.h>
#include <kernloom/patches.h>
#include <kernloom/sequences.h>
#include <kernloom/walks.h>

// Shared memory is addressed with 32 bits, so a field is found by its offset and not through a pointer.
#define KL_OFFSET(Struct, field) int(__builtin_offsetof(Struct, field))

namespace kernloom {

using Mbarrier = u64;

// A `Config` may name these.
struct bf16;
struct f16;
struct tf32;

// A kernel takes the fields of its `Params` one by one, since nvcc compiles other code from a single struct.
// This is whether a kernel's parameters fill such a struct.
template <class Params, class Kernel> constexpr bool fills = false;

template <class... Fields> KL_INLINE constexpr u64 end_of() {
  u64 end = 0;
  ((end = ceil_div<u64>(end, alignof(Fields)) * alignof(Fields) + sizeof(Fields)), ...);
  return end;
}

template <class Params, class... Fields>
constexpr bool fills<Params, void(Fields...)> = ceil_div<u64>(end_of<Fields...>(), alignof(Params)) * alignof(Params) == sizeof(Params);

}  // namespace kernloom
