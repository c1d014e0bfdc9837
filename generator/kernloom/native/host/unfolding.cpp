#include <kernloom/host/unfolding.h>

namespace kernloom::host {

Unfolding unfolding(Call& call, const Array& array, Axis images, Axis channels, bool starts_at_zero, List<Sliding> axes) {
  Array image = array;
  if (channels.number < 0) {
    channels.number = image.rank++;
    image.shape[channels.number] = image.strides[channels.number] = 1;
  }
  image.shape[channels.number] = smaller(image.shape[channels.number], starts_at_zero ? channels.extent : longest_side);
  image = with_aligned_axis(call, image, channels.number, 16 / image.element_bytes);
  const auto stride_of = [&](int axis) { return axis < 0 ? 0 : image.strides[axis] * image.element_bytes; };

  Unfolding unfolded = {static_cast<const u8*>(image.data), stride_of(images.number)};
  i64 positions = count_of({images.extent}), terms = count_of({channels.extent});
  UnfoldedAxis* innermost_first = unfolded.axes + axes.size();
  for (const Sliding& axis : axes) {
    const i64 span = integer::multiply(axis.dilation, axis.taps - 1), lowest = integer::add(axis.offset, smaller<i64>(span, 0));
    *--innermost_first = {axis.step, axis.dilation, axis.offset, lowest, image.shape[axis.number], stride_of(axis.number),
                          small_divider(u32(larger<i64>(axis.positions, 0))), small_divider(u32(larger<i64>(axis.taps, 0)))};
    positions = count_of({positions, axis.positions}), terms = count_of({terms, axis.taps});
  }
  if (larger(positions, terms) > longest_side) {
    fail(KERNLOOM_WRONG_VALUE, "the windows of %s have %lld positions and %lld terms, and the limit is under 2^31 of each", array.name,
         static_cast<long long>(positions), static_cast<long long>(terms));
  }
  unfolded.channels = small_divider(u32(channels.extent));
  unfolded.stored_channels = i32(image.shape[channels.number]), unfolded.images = i32(images.extent);
  unfolded.positions = i32(positions), unfolded.terms = i32(terms);
  return unfolded;
}

CUtensorMap unfolding_map(const Unfolding& image, int axes, int element_bytes, int positions) {
  MapDescription map{const_cast<u8*>(image.data), {u64(image.stored_channels)}, {}, {u16(128 / element_bytes), u16(positions)}, 128, 128,
                     u8(axes + 2), u8(element_bytes), MapFormat::bits};
  for (int a = 0; a < axes; ++a) {
    const UnfoldedAxis& axis = image.axes[a];
    const i64 last = axis.lowest + axis.step * (axis.positions.divisor - 1);
    map.shape[a + 1] = axis.extent, map.stride[a] = axis.stride;
    map.lower[a] = i16(axis.lowest), map.upper[a] = i16(last - (axis.extent - 1)), map.steps[a] = u8(axis.step);
  }
  map.shape[axes + 1] = image.images, map.stride[axes] = image.image_stride;
  return encoded(map);
}

}  // namespace kernloom::host
