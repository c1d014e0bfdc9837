// Asynchronous copies: cp.async and TMA.
#include <kernloom/minifloat.h>
#include <kernloom/sim/state.h>
#include <string.h>

#include <utility>

namespace kernloom::sim {
namespace {

void add_to_group(Groups& groups, const Work& work) {
  if (!machine.late) work();
  groups.open.push_back(machine.late ? work : [] {});
}

void commit(Groups& groups) {
  groups.committed.push_back(std::move(groups.open));
  groups.open.clear();
}

void wait(Groups& groups, int pending) {
  while (int(groups.committed.size()) > pending) {
    for (const Work& work : groups.committed.front()) work();
    groups.committed.erase(groups.committed.begin());
  }
}

void count_in_flight(std::vector<u16>& counts, u32 address, u32 bytes, int change) {
  for (u32 at = address - shared_start; at < address - shared_start + bytes; at += 16) counts[at / 16] += change;
}

// One box of a tensor map, seen as rows along its innermost axis.
struct Transfer {
  host::MapDescription map;
  i32 at[5] = {}, offsets[5] = {};
  u32 address, row_bytes, pitch, rows = 1;

  Transfer(const CUtensorMap& encoded, const i32* coordinates, int rank, u32 shared_address, const u16* tap = nullptr) : address(shared_address) {
    static_assert(sizeof map <= sizeof encoded);
    memcpy(&map, &encoded, sizeof map);
    if (rank != map.rank) fail("gives %d coordinates to a tensor map of rank %d", rank, map.rank);
    memcpy(at, coordinates, 4 * rank);
    if (at[0] * i64(map.element_bytes) % 16) fail("starts a TMA box at column %d, which is not a multiple of 16 bytes", at[0]);
    row_bytes = map.box[0] * map.element_bytes;
    pitch = larger<u32>(row_bytes, map.swizzle);
    for (int axis = 1; axis < (tap ? 2 : rank); ++axis) rows *= map.box[axis];
    if (map.is_im2col() != bool(tap)) fail("uses a tensor map in another mode than it was encoded for");
    for (int axis = 1; tap && axis < rank - 1; ++axis) {
      offsets[axis] = tap[axis - 1];
      if (offsets[axis] >> 16 / (rank - 2)) fail("gives im2col the offset %d, which has too many bits", offsets[axis]);
      if (at[axis] < map.lower[axis - 1] || at[axis] > last_along(axis)) fail("starts im2col at %d, outside its box", at[axis]);
    }
  }

  i64 last_along(int axis) const { return i64(map.shape[axis]) - 1 + map.upper[axis - 1]; }

  // From one row of the box to the next.
  void advance(i64 (&position)[5]) const {
    for (int axis = 1; axis < map.rank; ++axis) {
      const bool slides = map.is_im2col() && axis < map.rank - 1;
      position[axis] += slides ? map.steps[axis - 1] : 1;
      if (axis == map.rank - 1 || position[axis] <= (slides ? last_along(axis) : i64(at[axis]) + map.box[axis] - 1)) return;
      position[axis] = slides ? map.lower[axis - 1] : at[axis];
    }
  }

  void check(Block& block) const { shared_in(block, address, rows * pitch, 128, "a TMA copy"); }

  // Visits each 16 bytes of the box with the part of the tensor that they cover: `bytes` of it, at `element`.
  template <class Visit> void each_piece(Block& block, Visit visit) const {
    i64 corner[5] = {at[0], at[1], at[2], at[3], at[4]};
    for (u32 row = 0; row < rows; ++row, advance(corner)) {
      u8* start = static_cast<u8*>(map.data);
      bool inside = true;
      for (int axis = 1; axis < map.rank; ++axis) {
        const i64 position = corner[axis] + offsets[axis];
        inside &= position >= 0 && u64(position) < map.shape[axis];
        start += position * map.stride[axis - 1];
      }
      for (u32 byte = 0; byte < row_bytes; byte += 16) {
        const i64 column = at[0] * i64(map.element_bytes) + byte, left = i64(map.shape[0]) * map.element_bytes - column;
        u8* piece = shared_in(block, swizzled(address + row * pitch + byte, map.swizzle), 16, 16, "a TMA copy");
        visit(piece, start + column, inside && column >= 0 ? int(larger<i64>(smaller<i64>(left, 16), 0)) : 0);
      }
    }
  }
};

void round_to_tf32(u8* piece) {
  f32 values[4];
  memcpy(values, piece, 16);
  for (f32& value : values) value = Tf32Format::decode(Tf32Format::encode(value));
  memcpy(piece, values, 16);
}

}  // namespace

void copy_async(u32 to, const void* from, int bytes) {
  Block& block = *machine.current->block;
  u8* piece = shared(to, 16, Use::write);
  if (bytes) global(from, bytes, Use::read, 16);
  memset(piece, 0xff, 16);
  count_in_flight(block.incoming, to, 16, 1);
  add_to_group(machine.current->copies, [&block, to, piece, from, bytes] {
    memset(piece, 0, 16);
    if (bytes) memcpy(piece, from, bytes);
    count_in_flight(block.incoming, to, 16, -1);
  });
}

// It arrives now, and holds the phase open as bytes would.
void arrive_after_copies(u32 barrier) {
  Block& block = *machine.current->block;
  Groups copies = std::exchange(machine.current->copies, {});
  commit(copies);
  barrier_arrive(barrier, -1, 16);
  const Work land = [&block, copies, barrier]() mutable {
    wait(copies, 0);
    credit_bytes(block, barrier, 16);
  };
  machine.late ? machine.in_flight.push_back(land) : land();
}

void copy_commit() { commit(machine.current->copies); }
void copy_wait(int pending) { wait(machine.current->copies, pending); }

void bulk_load(u32 to, const void* from, int bytes, u32 barrier) {
  Block& block = *machine.current->block;
  if (bytes % 16) fail("copies %d bytes in bulk, which is not a multiple of 16", bytes);
  u8* run = shared_in(block, to, bytes, 16, "a bulk copy");
  global(from, bytes, Use::read, 16);
  memset(run, 0xff, bytes);
  count_in_flight(block.incoming, to, bytes, 1);
  const Work land = [&block, to, run, from, bytes, barrier] {
    memcpy(run, from, bytes);
    count_in_flight(block.incoming, to, bytes, -1);
    credit_bytes(block, barrier, bytes);
  };
  machine.late ? machine.in_flight.push_back(land) : land();
}

void tma_load(u32 to, const CUtensorMap& map, const i32* at, int rank, u32 barrier, u32 blocks, const u16* offsets) {
  const Transfer transfer(map, at, rank, to, offsets);
  for (int target = 0; blocks >> target; ++target) {
    if (!(blocks >> target & 1)) continue;
    Block& block = block_of(target, "a TMA load");
    transfer.check(block);
    transfer.each_piece(block, [](u8* piece, u8*, int) { memset(piece, 0xff, 16); });
    count_in_flight(block.incoming, to, transfer.rows * transfer.pitch, 1);
    const Work land = [&block, transfer, barrier] {
      transfer.each_piece(block, [&](u8* piece, u8* element, int bytes) {
        memset(piece, 0, 16);
        if (bytes) memcpy(piece, global(element, bytes, Use::read, 16), bytes);
        if (transfer.map.format == host::MapFormat::tf32) round_to_tf32(piece);
      });
      count_in_flight(block.incoming, transfer.address, transfer.rows * transfer.pitch, -1);
      credit_bytes(block, barrier, transfer.rows * transfer.row_bytes);
    };
    machine.late ? machine.in_flight.push_back(land) : land();
  }
}

void tma_store(const CUtensorMap& map, const i32* at, int rank, u32 from, bool adds) {
  Block& block = *machine.current->block;
  const Transfer transfer(map, at, rank, from);
  transfer.check(block);
  for (int axis = 0; axis < rank; ++axis) {
    if (at[axis] < 0) fail("gives a TMA store the negative coordinate %d", at[axis]);
  }
  if (adds && transfer.map.format != host::MapFormat::f32) fail("adds through a tensor map that does not hold f32");
  if (block.incoming[(from - shared_start) / 16]) fail("stores a box while a copy to it is in flight: a wait is missing");
  count_in_flight(block.outgoing, from, transfer.rows * transfer.pitch, 1);
  add_to_group(machine.current->stores, [&block, transfer, adds] {
    transfer.each_piece(block, [&](u8* piece, u8* element, int bytes) {
      if (bytes == 0) return;
      global(element, 16, Use::write, 16);  // all 16 bytes, as on the GPU, even where the row ends sooner
      if (!adds) memcpy(element, piece, 16);
      for (int i = 0; adds && i < 4; ++i) reinterpret_cast<f32*>(element)[i] += reinterpret_cast<f32*>(piece)[i];
    });
    count_in_flight(block.outgoing, transfer.address, transfer.rows * transfer.pitch, -1);
  });
}

void tma_commit() { commit(machine.current->stores); }
void tma_wait(int pending) { wait(machine.current->stores, pending); }

}  // namespace kernloom::sim
